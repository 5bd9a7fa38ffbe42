"""A table's action columns, as discrete or continuous actions."""

from collections.abc import Sequence

import numpy as np

from fractile.offline.tables.columns import Column
from fractile.offline.tables.episodes import Ordering
from fractile.offline.tables.table import Table
from fractile.spaces.actions import ActionSpace
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.factored_actions import FactoredActions

MAX_CHOICES = 256
_FENCE = 3  # An outlier lies beyond the central 98% by so many times their range.


def actions_in(
    table: Table, columns: Sequence[Column], found: Ordering, continuous: bool
) -> tuple[ActionSpace, np.ndarray]:
    """Also gives each row's action: its place among the choices, or its amounts as they were logged."""
    for column in columns:
        if not np.ptp(column.values):
            problem = "the number of different actions is 1. There is nothing to choose."
            raise table.error(found.rows[0], column.name, problem)
    column = columns[0]
    distinct, places = np.unique(column.values, return_inverse=True)
    if continuous or len(columns) > 1 or (column.kind == "number" and len(distinct) > MAX_CHOICES):
        return _amounts(table, columns, found)
    if len(distinct) > MAX_CHOICES:
        problem = f"the number of different actions is {len(distinct):,}, and must be from 2 to {MAX_CHOICES}."
        raise table.error(found.rows[0], column.name, f"{problem} Group them into a few, or check --action.")
    own_type = bool if column.kind == "flag" else int if column.is_whole else float
    return DiscreteActions.named(column.labels or tuple(map(own_type, distinct))), places.astype(np.int64)


def _amounts(table: Table, columns: Sequence[Column], found: Ordering) -> tuple[FactoredActions, np.ndarray]:
    """The bounds are those of the logs, which say nothing of what lies beyond."""
    for column in columns:
        if column.kind != "number":
            problem = "continuous actions, and those of several columns, must be numbers. Join choices in one column."
            raise table.error(found.rows[0], column.name, problem)
    values, names = np.column_stack([own.values for own in columns]), tuple(own.name for own in columns)
    low, high = zip(*map(_bounds, values.T))
    return FactoredActions((len(names),) if names[1:] else (), low, high, "float64", names), values


def _bounds(amounts: np.ndarray) -> tuple[float, float]:
    """The range without outliers, such as typing errors, which would squeeze all other actions into one point."""
    low, high = np.quantile(amounts, [0.01, 0.99])
    margin = _FENCE * (high - low) or np.inf
    ordinary = amounts[(low - margin <= amounts) & (amounts <= high + margin)]
    return float(ordinary.min()), float(ordinary.max())
