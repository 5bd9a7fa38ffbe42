"""Learning for the risk of the whole episode (Bäuerle and Ott 2011; Pires et al. 2025).

The stock does not affect the environment, so a stored transition can be learned at any threshold. One training
therefore serves every level of CVaR, or every goal.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from fractile.agents.context import Context
from fractile.maths.atoms import chosen
from fractile.maths.choice import best_score
from fractile.maths.loss import Loss
from fractile.networks.network import Network
from fractile.networks.stock import Stock
from fractile.replay.readers import Batch


def with_stock_observed(network: Network, batch: Batch) -> Network:
    if (stock := network.stock) is None or (place := batch.place) is None:
        return network
    returns = place.so_far + jnp.float32(stock.gamma) ** place.steps * batch.reward
    seen = batch.first_reward, returns, place.ended, (batch.obs, batch.mask), place.steps == 0
    return replace(network, stock=stock.observed(*seen))


def at_fresh_stocks(stock: Stock, batch: Batch, key: Array) -> Batch:
    """With no discount, a time limit is part of the task, so a truncation ends the return too."""
    assert batch.place is not None
    gamma, (so_far, steps, next_steps, ended) = jnp.float32(stock.gamma), batch.place
    now = stock.at(so_far - stock.thresholds(key, len(so_far)), steps, gamma**steps)
    surplus = (now[:, 0, 0] + batch.reward) / gamma ** (next_steps - steps)  # Not limited, so that the two agree.
    following = jnp.stack([surplus, next_steps.astype(jnp.float32)], axis=1)[:, None]
    discount = jnp.where(ended, 0, batch.discount) if stock.gamma == 1 else batch.discount
    return batch._replace(obs=(*batch.obs, now), next_obs=(*batch.next_obs, following), discount=discount)


@dataclass(frozen=True)
class WorthDifference:
    """Fits each action's expected worth to its own Bellman backup."""

    double: bool = False
    weight: float = 50.0  # The torso must serve the choice of actions first, and a quantile loss is a sum of many.

    def __call__(self, context: Context) -> dict[str, Loss]:
        batch, online, following = context.batch, context.online, context.target_next
        assert online.network.worth is not None and online.network.stock is not None
        utility, unit = online.network.worth.utility, online.network.stock.unit()
        action = (context.online_next if self.double else following).best_action()
        final = utility.of((batch.obs[-1][:, 0, 0] + batch.reward * context.reward_unit) / unit)
        target = jnp.where(batch.discount == 0, final, utility.scaled(chosen(following.worth, action), batch.discount))
        error = stop_gradient(chosen(online.worth, batch.action) - target)
        importance = stop_gradient(utility.importance(best_score(online.worth, batch.mask)))
        # The error goes straight to the outputs, as in logistic regression. Through the link it would vanish.
        outputs = chosen(online.worth_outputs, batch.action)
        losses = error**2 / 2 + error * (outputs - stop_gradient(outputs))
        return {"worth": Loss(importance * losses, self.weight, td=True)}
