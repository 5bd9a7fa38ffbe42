"""A core in its place: after the torso, and fed also the previous action and reward (Kapturowski et al. 2019)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from fractile.networks.cores import Core
from fractile.networks.dense import Dense

# What an episode's past gives a step: the core's state, 1 + the previous action, and that action's reward. It is all 0
# at an episode's start. It follows the observation's leaves, as one more stack.
Recalled = Float[Array, "*batch recalled"]


def recalled(
    state: Float[Array, "batch state"], action: Int[Array, " batch"], reward: Float[Array, " batch"]
) -> Recalled:
    return jnp.concatenate([state, 1.0 + action[:, None], reward[:, None]], axis=1)


class Memory(eqx.Module):
    core: Core
    blend: Dense | None  # Joins a stock to the core's features. The core never sees it, so its states hold for any.
    actions: int = eqx.field(static=True)

    @property
    def width(self) -> int:
        """Of what is recalled."""
        return self.core.size + 2

    def inputs(
        self, seen: Float[Array, "*batch feature"], past: Recalled, offset: float, unit: Array
    ) -> Float[Array, "*batch input"]:
        action = jax.nn.one_hot(past[..., -2].astype(jnp.int32) - 1, self.actions)
        reward = (past[..., -1:] - offset * (past[..., -2:-1] > 0)) / unit
        return jnp.concatenate([seen, action, jnp.sign(reward) * jnp.log1p(jnp.abs(reward))], axis=-1)
