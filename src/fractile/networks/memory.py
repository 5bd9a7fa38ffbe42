"""A recurrent core after the torso, which also reads the previous action and reward (Kapturowski et al. 2019)."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.networks.cores import Core
from fractile.networks.dense import Dense
from fractile.spaces.actions import ActionSpace
from fractile.timestep import Action, RecurrentInput

Packed = Float[Array, "*batch packed"]  # A recurrent input as the replay stores it. It is all 0 at an episode's start.


class Memory(eqx.Module):
    core: Core
    blend: Dense | None  # Mixes the stock into the core's output. So stored states hold for any threshold.
    actions: ActionSpace = eqx.field(static=True)

    @property
    def width(self) -> int:
        """The size of a packed recurrent input."""
        return self.core.size + self.actions.width + 1

    def packed(self, state: Any, action: Action, reward: Any = None, xp: Any = jnp) -> Packed:
        """The recurrent input as one vector. An actor omits the reward, which it gets with the next step."""
        shifted = (action - self.actions.unknown).reshape(len(state), self.actions.width).astype("float32")
        return xp.concatenate([state, shifted, *([] if reward is None else [reward[:, None]])], axis=1)

    def unpacked(self, packed: Packed) -> RecurrentInput:
        size, actions = self.core.size, self.actions
        action = packed[..., size:-1].reshape(packed.shape[:-1] + actions.number_shape) + actions.unknown
        return RecurrentInput(packed[..., :size], action.astype(actions.number_type), packed[..., -1])

    def inputs(
        self, features: Float[Array, "*batch feature"], past: RecurrentInput, offset: float, unit: Array
    ) -> Float[Array, "*batch input"]:
        first = past.previous_action.reshape(*past.previous_reward.shape, self.actions.width)[..., :1]
        has_begun = first > self.actions.unknown
        action = self.actions.encoded(past.previous_action, jnp) * has_begun
        reward = (past.previous_reward[..., None] - offset * has_begun) / unit
        return jnp.concatenate([features, action, jnp.sign(reward) * jnp.log1p(jnp.abs(reward))], axis=-1)
