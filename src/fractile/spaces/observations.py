"""Nested observation spaces, as a flat tuple of arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from fractile.errors import FractileError
from fractile.settings.fields import MAX_NESTING
from fractile.timestep import Leaves

MASK_KEY = "action_mask"
MAX_LEAVES = 1_024
MAX_INPUTS = 2**24

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Leaf:
    """One array of an observation. Categories have `sizes` and `starts`; numbers and flags have none."""

    path: KeyPath
    kind: str  # "number", "flag" or "category"
    shape: tuple[int, ...]
    dtype: str  # As stored: the space's own type, narrowed to 32 bits.
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return "obs" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def inputs(self) -> int:
        return sum(self.sizes) or math.prod(self.shape)

    def pick(self, obs: Any) -> Any:
        try:
            for key in self.path:
                obs = obs[key]
        except (KeyError, IndexError, TypeError):
            raise FractileError(f"The observation has no {self.name}, which its space declares.") from None
        return obs

    def array(self, obs: Any, xp: Any = np) -> Any:
        """A copy of this leaf, since environments may reuse their buffers."""
        value = self.pick(obs)
        try:
            return xp.array(value, dtype=self.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise FractileError(
                f"{self.name} must be an array of {self.dtype} with shape {self.shape}, "
                f"and it is a {type(value).__name__}: {error}"
            ) from None

    def check_categories(self, value: np.ndarray) -> None:
        if self.kind == "category":
            codes = value.reshape(-1, len(self.sizes)) - self.starts
            if ((codes < 0) | (codes >= self.sizes)).any():
                raise FractileError(
                    f"{self.name} is {value}, outside its space, which has {self.sizes} values from {self.starts}."
                )


def _leaves(space: spaces.Space[Any], path: KeyPath) -> Iterator[Leaf]:
    if len(path) > MAX_NESTING:
        raise FractileError(f"The observation space is nested more than {MAX_NESTING} deep.")
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):  # Sorted, so that the order of the keys means nothing.
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield Leaf(path, "category", (), "int32", (int(space.n),), (int(space.start),))
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = (tuple(array.ravel().tolist()) for array in (space.nvec, space.start))
        yield Leaf(path, "category", space.shape, "int32", sizes, starts)
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(path, "flag", tuple(map(int, space.shape)), "int8")
    elif isinstance(space, spaces.Box):
        dtype = np.dtype(space.dtype)
        flags = dtype.kind != "f" and bool(np.all(space.low == 0) and np.all(space.high == 1))
        if dtype.itemsize > 4:
            fits = dtype.kind != "f" and np.all(space.low >= -(2**31)) and np.all(space.high < 2**31)
            dtype = np.dtype("int32" if fits else "float32")
        yield Leaf(path, "flag" if flags else "number", space.shape, dtype.name)
    else:
        raise FractileError(
            f"Observations of the space {space} have no fixed shape. "
            "Use Box, Discrete, MultiBinary or MultiDiscrete, alone or in Tuples and Dicts."
        )


@dataclass(frozen=True)
class ObservationSpec:
    leaves: tuple[Leaf, ...]

    def __post_init__(self) -> None:
        inputs = sum(leaf.inputs for leaf in self.leaves)
        if not 0 < inputs <= MAX_INPUTS or len(self.leaves) > MAX_LEAVES:
            raise FractileError(
                f"An observation has {inputs:,} inputs in {len(self.leaves):,} arrays. It must have from 1 to "
                f"{MAX_INPUTS:,} inputs, in at most {MAX_LEAVES:,} arrays. A Discrete space counts one per value."
            )

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "ObservationSpec":
        return cls(tuple(leaf for leaf in _leaves(space, ()) if leaf.inputs))

    @property
    def mask_leaf(self) -> int | None:
        """Which leaf holds the action mask, if one does."""
        return next((index for index, leaf in enumerate(self.leaves) if leaf.path == (MASK_KEY,)), None)

    def flatten(self, obs: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Leaves:
        arrays = tuple([leaf.array(obs, xp) for leaf in self.leaves])
        for leaf, array in zip(self.leaves, arrays):
            if array.shape != batch + leaf.shape:
                raise FractileError(
                    f"{leaf.name} has shape {array.shape}, and the observation space declares {batch + leaf.shape}. "
                    "Make them agree."
                )
        return arrays

    def nested(self, arrays: Leaves) -> Any:
        """The reverse of `flatten`. Tuples come back as dicts keyed by position, which index alike."""
        root: dict[Any, Any] = {}
        for leaf, array in zip(self.leaves, arrays):
            *parents, last = ("obs", *leaf.path)
            node = root
            for key in parents:
                node = node.setdefault(key, {})
            node[last] = array
        return root["obs"]
