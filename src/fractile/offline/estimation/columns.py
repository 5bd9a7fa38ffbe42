"""Observations of any space, as columns of a table."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from fractile.offline.estimation.logs import Columns
from fractile.spaces.observations import Leaf, ObservationSpec
from fractile.timestep import Leaves

_MOST_NUMBERS, _DIRECTIONS, _BLOCK_BYTES = 384, 32, 50_000_000


def columns_of(spec: ObservationSpec, obs: Leaves) -> Columns:
    return Columns.joined(*map(_of_leaf, spec.leaves, obs))


def is_wide(leaf: Leaf) -> bool:
    """Whether it has too many columns for trees, as an image does."""
    return not leaf.columns and math.prod(leaf.shape) > _MOST_NUMBERS


def narrowed(values: Float[Any, "row wide"]) -> Float[Any, "row narrow"]:
    """Reduces the columns by a random projection."""
    if values.shape[1] <= _DIRECTIONS:
        return values
    return values @ np.random.default_rng(0).standard_normal((values.shape[1], _DIRECTIONS), np.float32)


def _of_leaf(leaf: Leaf, values: np.ndarray) -> Columns:
    if leaf.columns:
        return Columns(values, np.array([column.kind == "category" for column in leaf.columns]))
    if not is_wide(leaf):
        return Columns.of(values, leaf.kind == "category")
    blocks = np.array_split(values.reshape(len(values), -1), 1 + 4 * values.size // _BLOCK_BYTES)
    return Columns.of(np.concatenate([narrowed(block.astype(np.float32)) for block in blocks]))
