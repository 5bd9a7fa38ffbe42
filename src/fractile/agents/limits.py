"""Learning within limits on an episode's costs, by maximising the reward less each multiplier times its cost.

The multipliers do not affect the environment, so a stored transition can be learned at any of them. The policy then
answers a change at once, and plain integral control holds the costs at their bounds without oscillating.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Bool, Float, Int

from fractile.agents.context import Context
from fractile.agents.exploration import Exploration, quarter_in_turn
from fractile.agents.forward import Pass
from fractile.agents.hooks import Hook
from fractile.maths.loss import Loss
from fractile.maths.randomness import KeySequence, held
from fractile.maths.schedules import Count
from fractile.networks.multipliers import LogMultipliers, Multipliers
from fractile.networks.network import Network
from fractile.replay.readers import Batch
from fractile.timestep import Action, VectorStep, where_rows

_LOWEST, _HIGHEST = np.log(0.03), np.log(100)
_GAIN = 10  # The most that a log multiplier moves while the run grows e times as long.
_WINDOW, _LEAST_STEPS = 0.03, 4_000  # The recent costs are those of that share of the run.
_TURN_STEPS = 1_024  # Of each environment.


def _is_greedy(steps: Count, envs: int) -> Bool[Array, " env"]:
    return quarter_in_turn(steps, envs, _TURN_STEPS, first=2)


@dataclass(frozen=True)
class WithGreedyQuarter(Exploration):
    """A quarter of the environments play the policy itself, since exploring has other costs.

    The others explore, at multipliers around the centre.
    """

    others: Exploration

    @property
    def decay_steps(self) -> Count:
        return self.others.decay_steps

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Action:
        assert forward.rng is not None
        explored = self.others(forward, key, elapsed_steps)
        return where_rows(_is_greedy(forward.rng.counter, len(explored)), forward.best_action(), explored, jnp)

    def in_warmup(self, forward: Pass, key: Array) -> Action:
        return self.others.in_warmup(forward, key)

    def multipliers(self, network: Network, rng: KeySequence, envs: int) -> LogMultipliers:
        assert network.multipliers is not None
        drawn = network.multipliers.drawn(held(rng.key("multipliers"), envs * _TURN_STEPS), envs)
        return jnp.where(_is_greedy(rng.counter, envs)[:, None], network.multipliers.centre[None, :], drawn)

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        return self.others.metrics(elapsed_steps)


@dataclass(frozen=True)
class MultiplierControl(Hook):
    """Moves each multiplier by its cost's excess in greedy play. All that it holds of a cost is times its sign."""

    keys: tuple[str, ...]
    bounds: tuple[float, ...]
    signs: tuple[int, ...]
    warmup_steps: int

    def played(self, network: Network, step: VectorStep, steps: Array, ages: Int[Array, " env"]) -> Network:
        """The centre waits for an update, so that acting does not depend on when a loop stores its steps."""
        own, envs, bounds = _multipliers(network), len(ages), np.multiply(self.bounds, self.signs, dtype=np.float32)
        share = envs / jnp.maximum(steps, max(_LEAST_STEPS, envs / _WINDOW))
        kept, counted, costs = 1 - share / _WINDOW, _is_greedy(steps, envs) & step.stepped, self._signed(step.costs)
        rates = jnp.sum(counted[:, None] * jnp.concatenate([costs, jnp.ones((envs, 1))], axis=1), axis=0)
        lengths = jnp.sum((counted & step.ended)[None, :] * jnp.stack([ages + 1.0, jnp.ones(envs)]), axis=1)
        own = replace(
            own,
            cost_rates=kept * own.cost_rates + rates,
            lengths=kept * own.lengths + lengths,
            cost_sizes=own.cost_sizes + jnp.stack([jnp.abs(costs), costs != 0]).sum(axis=1),
        )
        excess = own.episode_costs(ages.mean()) - bounds
        move = (steps > self.warmup_steps) * _GAIN * share * excess / (jnp.abs(excess) + np.abs(bounds))
        return replace(network, multipliers=replace(own, upcoming=jnp.clip(own.upcoming + move, _LOWEST, _HIGHEST)))

    def observed(self, network: Network, batch: Batch) -> Network:
        own = _multipliers(network)
        moments = own.moments.observed(jnp.concatenate([batch.reward[:, None], self._signed(batch.costs)], axis=1))
        return replace(network, multipliers=replace(own, centre=own.upcoming, moments=moments))

    def prepared(self, network: Network, batch: Batch, rng: KeySequence) -> Batch:
        """Relabels the batch with new multipliers, and puts its costs in the learner's own units."""
        own = _multipliers(network)
        costs = self._signed(batch.costs) * (network.scales.reward_size / own.cost_units())[None, :]
        return batch._replace(costs=costs, multipliers=own.drawn(rng.key("multipliers"), len(costs)))

    def metrics(self, network: Network) -> dict[str, Array]:
        own = _multipliers(network)
        figures = {"train/cost": self._signed(own.episode_costs()[None, :])[0], "multiplier": own.prices()}
        return {f"{name}/{key}": value for name, values in figures.items() for key, value in zip(self.keys, values)}

    def _signed(self, costs: Array | None) -> Float[Array, "rows limit"]:
        assert costs is not None
        return costs * np.array([self.signs], np.float32)


@dataclass(frozen=True)
class CostDifference:
    """Fits each critic's costs to their own Bellman backup, with the action that the return's target takes."""

    double: bool = False
    weight: float = 4.0

    def __call__(self, context: Context) -> dict[str, Loss]:
        batch, action = context.batch, (context.online_next if self.double else context.target_next).sampled[0]
        assert batch.costs is not None
        following = context.target_next.costs_of(action).mean(axis=0)
        target = stop_gradient(batch.costs + batch.discount[:, None] * following)
        errors = context.online.costs_of(batch.action) - target[None]
        return {"cost": Loss(jnp.sum(errors**2, axis=(0, 2)) / 2, self.weight, td=True)}


def _multipliers(network: Network) -> Multipliers:
    assert network.multipliers is not None
    return network.multipliers
