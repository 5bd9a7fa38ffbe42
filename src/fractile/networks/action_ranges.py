"""The range of each input within which a dataset took each action.

A network learns a small group's exception late or never, as when the allergic never get a drug. So these are counted.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from fractile.networks.encoder import VECTOR, Encoder, channel_axis
from fractile.spaces.observations import ObservationSpec
from fractile.timestep import Leaves

_MOST_ENTRIES = 65_536  # Actions times inputs. Each is compared at every choice.
_BY_CHANCE = 0.01  # The chance that any bound is set only because the action happened not to be sampled there.
_BLOCK = 2_048
_UNBOUNDED = np.finfo(np.float32).max


class ActionRanges(eqx.Module):
    """Bounds on the latest frame's unscaled inputs, with categories one-hot. Images have none."""

    low: Any
    high: Any
    encoder: Encoder = eqx.field(static=True)
    places: tuple[int, ...] = eqx.field(static=True)  # The indices of the observation's leaves that have bounds.

    @classmethod
    def unbounded(cls, encoder: Encoder, actions: int) -> "ActionRanges | None":
        leaves = encoder.spec.leaves
        places = tuple(place for place, own in enumerate(leaves) if channel_axis(own, encoder.channels_first) is None)
        if not 0 < actions * (inputs := sum(leaves[place].inputs for place in places)) <= _MOST_ENTRIES:
            return None
        high = np.full((actions, inputs), _UNBOUNDED)
        return cls(-high, high, Encoder(ObservationSpec(tuple(leaves[place] for place in places))), places)

    def holds(self, stacks: Leaves) -> Bool[Array, "batch action"]:
        inputs = self._inputs(tuple(stacks[place][:, -1:] for place in self.places))[:, None]
        return jnp.all((self.low[None] <= inputs) & (inputs <= self.high[None]), axis=2)

    def fitted(
        self, obs: Leaves, actions: Int[np.ndarray, " step"], legal: Bool[np.ndarray, "step action"] | None
    ) -> "ActionRanges":
        """Fits bounds to the logged steps. One is set only where the action was expected beyond it, and never came."""
        encode, count = jax.jit(lambda stacks: self._inputs(stacks)), len(self.low)
        legal = np.broadcast_to(True, (len(actions), count)) if legal is None else legal
        low, high = self.high.copy(), self.low.copy()
        for part, inputs in _encoded(encode, obs):
            np.minimum.at(low, actions[part], inputs)
            np.maximum.at(high, actions[part], inputs)
        below, above = np.zeros((2, *low.shape))
        for part, inputs in _encoded(encode, obs):
            for action in range(count):
                below[action] += np.sum(inputs[legal[part, action]] < low[action], axis=0)
                above[action] += np.sum(inputs[legal[part, action]] > high[action], axis=0)
        shares = (np.bincount(actions, minlength=count) / np.maximum(legal.sum(axis=0), 1))[:, None]
        expected = math.log(2 * low.size / _BY_CHANCE)
        return replace(
            self,
            low=np.where(below * shares > expected, low, self.low),
            high=np.where(above * shares > expected, high, self.high),
        )

    def _inputs(self, stacks: Leaves) -> Float[Array, "batch input"]:
        return self.encoder(stacks, (None,) * len(stacks))[VECTOR]


def _encoded(encode: Callable[[Leaves], Array], obs: Leaves) -> Iterator[tuple[slice, Float[np.ndarray, "row input"]]]:
    """Pads each block to one size, so that it compiles once."""
    for start in range(0, count := len(obs[0]), _BLOCK):
        rows = np.minimum(np.arange(start, start + _BLOCK), count - 1)
        inputs = np.asarray(encode(tuple(leaf[rows, None] for leaf in obs)))
        yield slice(start, start + _BLOCK), inputs[: count - start]
