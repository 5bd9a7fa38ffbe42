"""Learning for the risk of the whole episode (Bäuerle and Ott 2011; Pires et al. 2025).

The stock does not affect the environment, so a stored transition can be learned at any threshold. One training
therefore serves every level of CVaR, or every goal.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax.lax import stop_gradient

from fractile.agents.context import Context
from fractile.agents.forward import HeadPass
from fractile.agents.hooks import Hook
from fractile.maths.atoms import chosen
from fractile.maths.choice import Scores, best_score
from fractile.maths.loss import Loss
from fractile.maths.randomness import KeySequence
from fractile.networks.network import Network
from fractile.replay.readers import Batch
from fractile.timestep import StockInput


class StockAugmentation(Hook):
    def observed(self, network: Network, batch: Batch) -> Network:
        stock, place = network.stock, batch.place
        assert stock is not None and place is not None
        returns = place.so_far + jnp.float32(stock.gamma) ** place.steps * batch.reward
        seen = batch.first_reward, returns, place.ended, (batch.obs, batch.mask), place.steps == 0
        return replace(network, stock=stock.observed(*seen))

    def prepared(self, network: Network, batch: Batch, rng: KeySequence) -> Batch:
        """Relabels the batch with new thresholds. With gamma = 1, a time limit counts as terminal."""
        stock = network.stock
        assert stock is not None and batch.place is not None
        gamma, (so_far, steps, next_steps, ended) = jnp.float32(stock.gamma), batch.place
        now = stock.at(so_far - stock.thresholds(rng.key("stocks"), len(so_far)), steps, gamma**steps)
        surplus = (now.surplus + batch.reward) / gamma ** (next_steps - steps)  # Unclipped, as the final utility is.
        discount = jnp.where(ended, 0, batch.discount) if stock.gamma == 1 else batch.discount
        return batch._replace(
            stock=now, next_stock=StockInput(surplus, next_steps.astype(jnp.float32)), discount=discount
        )


@dataclass(frozen=True)
class UtilityDifference:
    """Fits each critic's expected utility to its own Bellman backup."""

    double: bool = False
    weight: float = 50.0  # Large, so that it outweighs the quantile loss, which is a sum over many quantiles.

    def __call__(self, context: Context) -> dict[str, Loss]:
        batch, network, following = context.batch, context.online.network, context.target_next
        assert network.utility is not None and network.stock is not None and batch.stock is not None
        utility, action = network.utility.utility, (context.online_next if self.double else following).best_action()
        final = utility.of((batch.stock.surplus + batch.reward * context.reward_unit) / network.stock.unit())
        onward = utility.scaled(following.expected_utility_of(action), batch.discount)
        target, (critics, index) = jnp.where(batch.discount == 0, final, onward), context.online.critics(batch.action)
        total = jnp.zeros_like(target)
        for critic in critics:
            expected, outputs = critic.expected_utility, chosen(_logits(critic), index)
            error = stop_gradient(chosen(expected, index) - target)
            best = best_score(expected, network.actions.axis_mask(batch.mask))
            # Apply the error to the logits, as in logistic regression. Through the link its gradient would vanish.
            losses = error**2 / 2 + error * (outputs - stop_gradient(outputs))
            total += stop_gradient(utility.importance(best)) * losses
        return {"worth": Loss(total, self.weight, td=True)}


def _logits(critic: HeadPass) -> Scores:
    """A function of the head's outputs whose gradient is the expected utility's, over the link's slope."""
    (location, scale), (surplus, sharpness) = critic.outlook, stop_gradient(critic.link_inputs)
    assert critic.utility is not None
    return location if scale is None else location + critic.utility.utility.worth_of_spread(surplus * sharpness) * scale
