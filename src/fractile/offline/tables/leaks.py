"""Signs that a column was known only after the decision. A policy that saw it would look better than it can be."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fractile.offline.tables.columns import Column
from fractile.offline.tables.episodes import Ordering

HOLDS_A_CHANCE = "it holds the chance of the logged action"
_NAMES_A_CHANCE = re.compile(r"propensit|p.?score$|(action|logging|behaviou?r|treatment).?(log.?)?prob", re.IGNORECASE)
_NAMES_A_LAG = re.compile(r"prev|last|lag|prior|before|yesterday|old", re.IGNORECASE)
_ENOUGH = 20  # Rows on each side of a pattern. Fewer can match by chance.
_MOST_ROWS = 20_000

Values = Float[np.ndarray, " row"]


def leaks(seen: Sequence[Column], actions: Sequence[Column], reward: Column, found: Ordering) -> dict[str, str]:
    """For each such column, what shows it. The columns' values are in the order of `found`."""
    rows = np.flatnonzero(~np.any([column.missing for column in (*actions, reward)], axis=0))
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    signs, later = _copies_of_next_row(seen, actions, found), rows[~found.first[rows]]
    for column in seen:
        known = rows[~column.missing[rows]]
        values, paid = column.values[known], reward.values[known]
        if _NAMES_A_CHANCE.search(column.name) or _is_chance(values, actions[0].values[known]):
            signs[column.name] = HOLDS_A_CHANCE
        elif any(_is_one_to_one(values, action.values[known]) for action in actions):
            signs[column.name] = "it gives the action away"
        elif _determines(values, paid) or _is_proportional(values, paid):
            signs[column.name] = "it gives the reward away"
        elif _splits_alike(np.nan_to_num(column.values[rows]) != 0, reward.values[rows] != 0):
            signs[column.name] = "it shows exactly whether there was a reward"
        elif _is_proportional(column.values[later] - column.values[later - 1], reward.values[later]):
            signs[column.name] = "it already includes its own row's reward"
    return signs


def _varies(values: Values) -> bool:
    return len(values) > 0 and len(values) - np.unique(values, return_counts=True)[1].max() >= _ENOUGH


def _determines(values: Values, other: Values) -> bool:
    """Equal values always go with an equal other, and do so often."""
    order = np.argsort(values, kind="stable")
    repeats = np.diff(values[order]) == 0
    return not np.diff(other[order])[repeats].any() and _varies(other[order][1:][repeats])


def _is_one_to_one(values: Values, action: Values) -> bool:
    """A rule that never varied is a function of what it saw too, but takes one action at many values."""
    return _determines(values, action) and _determines(action, values)


def _is_proportional(values: Values, other: Values) -> bool:
    return bool(_varies(values) and _varies(other) and abs(np.corrcoef(values, other)[0, 1]) > 0.9999)


def _splits_alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return _varies(theirs) and np.ptp((ours == theirs).astype(int)) == 0


def _is_chance(values: Values, action: Values) -> bool:
    """The inverse chances of each action's rows add up to the number of all rows."""
    if not _varies(values) or values.min() <= 0 or values.max() > 1:
        return False
    sums = np.bincount(np.unique(action, return_inverse=True)[1], 1 / values) / len(values)
    # Evenly taken actions would do so with any column whose values lie near their share.
    is_telling = np.abs(np.log(values * len(sums))).mean() > 0.3
    return bool(len(sums) > 1 and is_telling and np.all(np.abs(sums - 1) < 0.1))


def _copies_of_next_row(seen: Sequence[Column], actions: Sequence[Column], found: Ordering) -> dict[str, str]:
    """Columns that another repeats in the next row, such as a closing stock.

    One that itself repeats the row before was known in time, as the orders in a pipeline are.
    """
    later = np.flatnonzero(~found.first)[:_MOST_ROWS]
    now, following = (
        {column.name: (column.labels, column.values[rows].tobytes()) for column in (*seen, *actions)}
        for rows in (later - 1, later)
    )
    copies, earlier = {following[column.name]: column.name for column in seen}, set(now.values())
    return {
        column.name: f"it equals {copy!r} of the next row"
        for column in seen
        if (copy := copies.get(now[column.name]))
        and following[column.name] not in earlier
        and not _NAMES_A_LAG.search(copy)
        and np.count_nonzero(np.nan_to_num(column.values[later] - column.values[later - 1])) >= _ENOUGH
    }
