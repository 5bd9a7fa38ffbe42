"""Where each episode ends, whether it terminated there, and which of its rows are whole steps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fractile.errors import FractileError
from fractile.offline.tables.columns import Column
from fractile.offline.tables.dates import date_order
from fractile.offline.tables.episodes import Flags, Ordering, check_ends, ordering
from fractile.offline.tables.table import Table

_GAP = (
    "the value is missing. Fill it in, with 0 for a reward that did not come. If it is unknown, --drop-incomplete cuts "
    "the episode short there."
)


class Episodes(NamedTuple):
    ordering: Ordering
    steps: Flags  # In that order. Any other row is an episode's last, and gives only its final observation.
    terminated: Bool[np.ndarray, " episode"]
    whole: Flags  # It has its action and its reward.

    @property
    def lengths(self) -> Int[np.ndarray, " episode"]:
        return np.bincount(self.ordering.episode, self.steps).astype(np.int64)

    @property
    def copies(self) -> Int[np.ndarray, " row"]:
        """How many observations each row gives. A last row that is a step repeats its own as the final one."""
        return np.where(self.lengths[self.ordering.episode] > 0, 1 + (self.ordering.last & self.steps), 0)


def episodes_in(table: Table, roles: dict[str, Column], drop: bool) -> tuple[Episodes, list[str]]:
    """Also gives notes on what was left out. With `drop`, an episode stops at its first unknown action or reward.

    Leaving such episodes out whole would keep mostly the short ones.
    """
    episode, order = roles.get("episode"), _in_order(table, roles.get("order"))
    for column in filter(None, (episode, None if drop else order)):
        if column.missing.any():
            remedy = "Fill it in, or delete the row if it is a total or a note."
            raise table.error(int(column.missing.argmax()), column.name, f"the value is missing. {remedy}")
    terminated, truncated = (_flags(table, roles.get(role)) for role in ("terminated", "truncated"))
    found = every = ordering(table, episode, order, terminated, truncated)
    if order and order.missing.any():
        found = found.where(~np.isin(found.episode, found.episode[order.missing[found.rows]]))
    if not len(found.rows):
        raise FractileError(f"Every episode of {table.name} has a row with no value for --order. Fill those in.")
    if terminated is not None:
        check_ends(table, found, roles["terminated"])

    actions = [column for role, column in roles.items() if role.startswith("action")]
    gaps = np.array([column.missing for column in (*actions, roles["reward"])])
    lacking, blank = gaps.sum(axis=0) > 0, gaps.sum(axis=0) == len(gaps)
    ends = np.zeros(len(lacking), bool)
    ends[found.rows] = found.last
    if terminated is None:
        terminated = ends & ~lacking & (True if truncated is None else ~truncated)
    # A last row may wait for its action or its reward, or show only where a terminated episode ended.
    awaited = ends & np.where(terminated, blank, lacking)
    awaited[found.rows[found.first]] &= blank[found.rows[found.first]]
    if (unknown := (lacking & ~awaited)[found.rows]).any():
        if not drop:
            index = int(found.rows[unknown].min())
            raise table.error(index, (*actions, roles["reward"])[gaps[:, index].argmax()].name, _GAP)
        found = found.up_to_first(unknown)
    terminates = (terminated & (~lacking | awaited))[found.rows]
    steps = ~lacking[found.rows] & (terminates | ~found.last)
    left_out = len(every.rows) - len(found.rows) + np.count_nonzero((lacking & ~awaited)[found.rows])
    notes = [f"{left_out:,} rows are left out, from an episode's first unknown value on."] if left_out else []
    return Episodes(found, steps, terminates[found.last], ~lacking[found.rows]), notes


def _in_order(table: Table, order: Column | None) -> Column | None:
    if order is None or not order.labels:
        return order
    if (ranks := date_order(order)) is None:
        advice = "Give --order numbers, or dates such as 2024-01-31 13:30 or 31.01.2024."
        raise table.error(0, order.name, f"{table.cell(0, order.name)} has no clear order. {advice}")
    return Column(order.name, "number", ranks)


def _flags(table: Table, column: Column | None) -> Flags | None:
    """An empty cell is false, as people leave it."""
    if column is None:
        return None
    if (wrong := ~column.missing & (~np.isin(column.values, (0, 1)) | bool(column.labels))).any():
        index = int(wrong.argmax())
        raise table.error(index, column.name, f"{table.cell(index, column.name)} is not true, false, 1 or 0.")
    return column.values == 1
