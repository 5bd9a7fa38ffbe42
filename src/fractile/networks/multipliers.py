"""The Lagrange multipliers of a policy's limits. They are inputs of its network, so one training serves many bounds.

Each is held as a logarithm, and in spreads of the reward for each spread of its cost, so the units do not matter.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.maths.randomness import uniform
from fractile.networks.scales import Moments

LogMultipliers = Float[Array, "batch limit"]
REACH = 3.0  # The network learns the log multipliers that lie this near the centre.


class Multipliers(eqx.Module):
    centre: Any  # The log multipliers that the policy plays with.
    moments: Moments  # Of the reward, and then of each cost.
    upcoming: Any  # The centre from the next update on.
    cost_rates: Any  # Recent costs of greedy play, each a sum with decay, and last the steps that they are of.
    lengths: Any  # Likewise, the steps of episodes that have ended, and their count.
    cost_sizes: Any  # For each cost, the total size of those that were not 0, and their count.

    @classmethod
    def empty(cls, count: int) -> "Multipliers":
        centre, upcoming, *tallies = (np.zeros(shape, np.float32) for shape in (count, count, count + 1, 2, (2, count)))
        return cls(centre, Moments.empty(1 + count), upcoming, *tallies)

    @property
    def input_count(self) -> int:
        return 2 * self.centre.shape[0]

    def inputs(self, logs: LogMultipliers) -> Float[Array, "batch input"]:
        return jnp.concatenate([logs / 2, jnp.tanh(logs)], axis=1)

    def drawn(self, key: Array, rows: int) -> LogMultipliers:
        """Half lie within an eighth of the reach."""
        return self.centre[None, :] + REACH * (2 * uniform(key, (rows, len(self.centre))) - 1) ** 3

    def reward_spread(self) -> Float[Array, ""]:
        return self.moments.spread(1)[0]

    def cost_units(self) -> Float[Array, " limit"]:
        return self.moments.spread(1)[1:]

    def prices(self) -> Float[Array, " limit"]:
        """The centre, in the environment's rewards for each unit of cost."""
        return jnp.exp(self.centre) * self.reward_spread() / self.cost_units()

    def episode_costs(self, running_length: Array | float = 0.0) -> Float[Array, " limit"]:
        """The recent mean of an episode's costs. Until one has ended, its length is taken as `running_length`."""
        length = jnp.where(self.lengths[1] > 0, self.lengths[0] / jnp.maximum(self.lengths[1], 1e-30), running_length)
        return self.cost_rates[:-1] / jnp.maximum(self.cost_rates[-1], 1e-30) * length

    def usual_sizes(self) -> Float[np.ndarray, " limit"]:
        """The mean size of a step's cost, where it has one. 1 for a flag, and for a cost that never came."""
        total, count = np.asarray(self.cost_sizes, float)
        return np.where(count > 0, total / np.maximum(count, 1), 1)
