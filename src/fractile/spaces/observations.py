"""Nested observation spaces, as a flat tuple of arrays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool

from fractile.config.settings.fields import MAX_NESTING
from fractile.errors import FractileError, quoted, suggestion
from fractile.spaces.values import CAST_ERRORS, is_exact, real_array
from fractile.timestep import Leaves

MASK_KEY = "action_mask"
MAX_LEAVES = 1_024
MAX_INPUTS = 2**24

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Leaf:
    """One array of an observation. Categories have `sizes` and `starts`; numbers and flags have none."""

    path: KeyPath
    kind: str  # "number", "flag", "category", or "row" for all of a table's columns.
    shape: tuple[int, ...]
    dtype: str  # As stored: the space's own type, narrowed to 32 bits.
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    declared: str = field(default="", compare=False)  # The space's own dtype, which an exported policy takes.
    labels: tuple[str, ...] = ()  # Of a table's categories.
    bounds: Any = field(default=None, compare=False, repr=False)  # A live Box's (low, high). A run does not store them.
    optional: bool = False  # A table's number or flag, which is NaN where it is missing.
    columns: tuple["Leaf", ...] = ()  # Of a row.

    @property
    def name(self) -> str:
        return "obs" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def inputs(self) -> int:
        return sum(column.inputs for column in self.columns) or sum(self.sizes) or math.prod(self.shape) + self.optional

    def pick(self, obs: Any) -> Any:
        try:
            for key in self.path:
                obs = obs[key]
        except (KeyError, IndexError, TypeError):
            raise FractileError(f"The observation has no {self.name}, which its space declares.") from None
        return obs

    def array(self, obs: Any, xp: Any = np) -> Any:
        """A copy of this leaf, since environments may reuse their buffers. In compiled code, see `is_exact`."""
        value = self.pick(obs)
        try:
            if (
                xp is np and type(value) in (int, np.int64) and self.dtype == "int32"
            ):  # A Discrete's, without the checks.
                return np.array(int(value), np.int32)
            given = value if type(value) is np.ndarray and value.dtype == self.dtype else real_array(value, xp)
            array = given.astype(self.dtype)
            if xp is np and not is_exact(array, given):
                raise ValueError(f"{self.dtype} cannot hold its values")
            return array
        except CAST_ERRORS as error:
            raise FractileError(
                f"{self.name} must be an array of {self.dtype} with shape {self.shape}, "
                f"and it is a {type(value).__name__} ({error}). Make it agree with the observation space."
            ) from None

    def is_invalid(self, values: Any, xp: Any = np) -> Bool[Any, " row"] | None:
        """For each of several observations: a NaN, an infinity, or a category outside the space. None: never."""
        rows = values.reshape(-1, math.prod(self.shape))
        if self.columns:  # Missing values and categories were checked as the columns were read.
            return xp.any(xp.isinf(rows), axis=1)
        if self.kind == "category":
            codes = rows - np.array([self.starts], np.int32)
            return xp.any((codes < 0) | (codes >= np.array([self.sizes])), axis=1)
        return ~xp.all(xp.isfinite(rows), axis=1) if rows.dtype.kind == "f" else None

    @property
    def invalidity(self) -> str:
        if self.kind == "category":
            return f"{self.name} is outside its space, which has {values_text(self.sizes, self.starts)}"
        return f"{self.name} holds a NaN or infinite number"


def values_text(sizes: tuple[int, ...], starts: tuple[int, ...]) -> str:
    return " x ".join(f"{size} values from {start}" for size, start in zip(sizes, starts))


def without_keys(space: spaces.Space[Any], keys: Sequence[str]) -> spaces.Space[Any]:
    """Each key is a path of Dict keys, joined by dots."""
    known: list[str] = []

    def pruned(space: spaces.Space[Any], prefix: str) -> spaces.Space[Any]:
        if not isinstance(space, spaces.Dict) or prefix.count(".") > MAX_NESTING:
            return space
        known.extend(f"{prefix}{key}" for key in space)
        return spaces.Dict(
            [(key, pruned(space[key], f"{prefix}{key}.")) for key in space if f"{prefix}{key}" not in keys]
        )

    kept = pruned(space, "") if keys else space
    if unknown := [key for key in keys if key not in known]:
        advice = suggestion(unknown[0], known) if known else "It is not a Dict, so drop that setting."
        raise FractileError(f"ignore_obs has {unknown[0]!r}, and the observation has no such key. {advice}")
    return kept


def _categories(path: KeyPath, sizes: np.ndarray, starts: np.ndarray, declared: str) -> Leaf:
    counts, firsts = (tuple(array.ravel().tolist()) for array in (sizes, starts))
    leaf = Leaf(path, "category", sizes.shape, "int32", counts, firsts, declared)
    if any(not -(2**31) <= start <= 2**31 - size for start, size in zip(leaf.starts, leaf.sizes)):
        raise FractileError(f"The values of {leaf.name} must fit in 32 bits. Use a Box, or fewer and smaller values.")
    return leaf


def _leaves(space: spaces.Space[Any], path: KeyPath) -> Iterator[Leaf]:
    if len(path) > MAX_NESTING:
        raise FractileError(f"The observation space is nested more than {MAX_NESTING} deep. Flatten some levels.")
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):  # Sorted, so that the order of the keys means nothing.
            if not isinstance(key, str | int):
                raise FractileError(f"The observation space has the key {key!r}. Use text or whole numbers as keys.")
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield _categories(path, np.asarray(space.n), np.asarray(space.start), str(space.dtype))
    elif isinstance(space, spaces.MultiDiscrete):
        yield _categories(path, space.nvec, space.start, str(space.dtype))
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(path, "flag", tuple(map(int, space.shape)), "int8", declared="int8")
    elif isinstance(space, spaces.Box):
        dtype = np.dtype(space.dtype)
        flags = dtype.kind != "f" and bool(np.all(space.low == 0) and np.all(space.high == 1))
        if dtype.itemsize > 4:
            fits = dtype.kind != "f" and np.all(space.low >= -(2**31)) and np.all(space.high < 2**31)
            dtype = np.dtype("int32" if fits else "float32")
        yield Leaf(
            path,
            "flag" if flags else "number",
            space.shape,
            dtype.name,
            declared=str(space.dtype),
            bounds=(space.low, space.high),
        )
    else:
        keys = list(takewhile(lambda key: isinstance(key, str), path))
        leave_out = f"Leave it out with --ignore-obs {quoted('.'.join(map(str, keys)))}, or use" if keys else "Use"
        raise FractileError(
            f"{Leaf(path, '', (), '').name} is of the space {type(space).__name__}, which has no fixed shape. "
            f"{leave_out} Box, Discrete, MultiBinary or MultiDiscrete, alone or in Tuples and Dicts."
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
                + (f" The largest is {self.largest.name}." if inputs else "")
            )

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "ObservationSpec":
        return cls(tuple(leaf for leaf in _leaves(space, ()) if leaf.inputs))

    @classmethod
    def of_columns(cls, columns: Sequence[Leaf]) -> "ObservationSpec":
        """A table's row is one array, since the time to compile grows with the number of arrays."""
        return cls((Leaf((), "row", (len(columns),), "float32", declared="float32", columns=tuple(columns)),))

    @property
    def named(self) -> tuple[Leaf, ...]:
        """What users give by name: a table's columns, or else the leaves."""
        return self.leaves[0].columns or self.leaves

    def packed(self, arrays: Sequence[Any], xp: Any = np) -> Leaves:
        """The leaves, from one array for each of `named`."""
        if not self.leaves[0].columns:
            return tuple(arrays)
        return (xp.stack([array.astype("float32") for array in arrays], axis=-1),)

    def unpacked(self, obs: Leaves) -> Leaves:
        if not (columns := self.leaves[0].columns):
            return obs
        return tuple(obs[0][..., place].astype(column.dtype) for place, column in enumerate(columns))

    @property
    def largest(self) -> Leaf:
        return max(self.named, key=lambda leaf: leaf.inputs)

    def advice_if_large(self) -> str:
        """For a network that is too large."""
        leaf = self.largest
        return f" Or make {leaf.name} smaller: it has {leaf.inputs:,} inputs." if leaf.inputs > 100_000 else ""

    def first_invalid(self, obs: Leaves) -> Leaf | None:
        flags = ((leaf, leaf.is_invalid(values)) for leaf, values in zip(self.leaves, obs))
        return next((leaf for leaf, invalid in flags if invalid is not None and invalid.any()), None)

    @property
    def mask_leaf(self) -> int | None:
        """Which leaf holds the action mask, or its first part, if one does."""
        return self.mask_leaves[0] if self.mask_leaves else None

    @cached_property
    def mask_leaves(self) -> tuple[int, ...]:
        """Several where the mask is a Tuple, with a part for each component of the action."""
        return tuple(index for index, leaf in enumerate(self.leaves) if leaf.path[:1] == (MASK_KEY,))

    def flatten(self, obs: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Leaves:
        arrays = tuple([leaf.array(obs, xp) for leaf in self.leaves])
        for leaf, array in zip(self.leaves, arrays):
            if array.shape != batch + leaf.shape:
                raise FractileError(
                    f"{leaf.name} has shape {array.shape}, and the observation space declares {batch + leaf.shape}. "
                    "Make them agree."
                )
        return arrays
