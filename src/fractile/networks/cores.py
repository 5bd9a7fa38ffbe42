"""Recurrent cores: from a state and one step's inputs to the next state and features."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from fractile.kernels.gru import State, States, gru_states, gru_step
from fractile.networks.dense import Dense
from fractile.networks.initializers import Initializer

_LONGEST_MEMORY = 64


class Core(eqx.Module):
    """A new one needs only `size` and `__call__`. Its state is a vector of that size, and is 0 as an episode starts."""

    size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def __call__(self, state: Float[Array, " state"], inputs: Float[Array, " input"]) -> tuple[Array, Array]:
        """One step of one episode: the new state, and a vector of features."""

    def step(self, state: State, inputs: Float[Array, "batch input"]) -> tuple[State, Float[Array, "batch feature"]]:
        return jax.vmap(self)(state, inputs)

    def unrolled(
        self, first: State, inputs: Float[Array, "time batch input"], starts: Bool[Array, "time batch"]
    ) -> tuple[States, Float[Array, "time batch feature"]]:
        """The state after each step, and its features."""

        def step(state: State, given: tuple[Array, Array]) -> tuple[State, tuple[Array, Array]]:
            state, features = self.step(jnp.where(given[1][:, None], 0, state), given[0])
            return state, (state, features)

        return lax.scan(step, first, (inputs, starts))[1]


class Gru(Core):
    """A GRU with chrono initialisation (Tallec and Ollivier 2018), without which it forgets a distant cue."""

    drive: Dense
    weight: Any
    size: int = eqx.field(static=True)

    def __init__(self, inputs: int, size: int, initializer: Initializer) -> None:
        drive, lengths = Dense(inputs, 3 * size, initializer), np.geomspace(0.5, _LONGEST_MEMORY, size)
        bias = np.concatenate([np.zeros(size), np.log(lengths), np.zeros(size)], dtype=np.float32)
        self.drive, self.size = eqx.tree_at(lambda layer: layer.bias, drive, bias), size
        self.weight = initializer.weight(size, 3 * size)

    def __call__(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        # Not through the layer's own call: XLA compiles a small loop as one kernel, and fails on its barrier there.
        return (state := gru_step(jnp.asarray(self.weight), state, inputs @ self.drive.weight + self.drive.bias)), state

    def unrolled(
        self, first: State, inputs: Float[Array, "time batch input"], starts: Bool[Array, "time batch"]
    ) -> tuple[States, Float[Array, "time batch feature"]]:
        states = gru_states(
            jnp.asarray(self.weight), first, self.drive(inputs), 1 - starts[..., None].astype(jnp.float32)
        )
        return states, states
