"""Which rows form each episode, and in what order."""

import re
from shlex import quote
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.tables.columns import Column
from fractile.tables.files import Table

Rows = Int[np.ndarray, " row"]
_COUNTS_DOWN = re.compile(r"left|remain|to.?go|until|down", re.IGNORECASE)
_NAMES_A_STEP = re.compile(r"step|time|day|week|month|hour|round|period|turn|^t$", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)([-/.](?P<day>\d\d?))?(?!\d)")
_DAY_FIRST = re.compile(r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})")


class Ordering(NamedTuple):
    """The table's rows, episode by episode."""

    rows: Rows
    first: Bool[np.ndarray, " row"]  # It starts an episode.

    @property
    def last(self) -> Bool[np.ndarray, " row"]:
        return np.append(self.first[1:], True)

    @property
    def episode(self) -> Rows:
        return np.cumsum(self.first) - 1

    def without_episodes_of(self, marked: Bool[np.ndarray, " row"]) -> "Ordering":
        """`marked` is in the table's own order."""
        kept = ~np.isin(self.episode, self.episode[marked[self.rows]])
        return Ordering(self.rows[kept], self.first[kept])


def ordering(table: Table, episode: Column | None, order: Column | None, terminated: Column | None) -> Ordering:
    """With no `episode`, each termination ends one. With neither, each row is one."""
    keys = [own.values for own in (order, episode) if own]
    rows = np.lexsort(keys) if keys else np.arange(len(table.rows))
    if episode:
        starts = np.diff(episode.values[rows]) != 0
    else:
        starts = terminated.values[rows[:-1]] == 1 if terminated else np.ones(len(rows) - 1, bool)
    found = Ordering(rows, np.append(True, starts))
    if order and (tied := (np.diff(order.values[rows]) == 0) & ~starts).any():
        earlier, later = rows[tied.argmax() :][:2]
        raise table.error(
            later,
            order.name,
            f"row {table.rows[earlier]} of the same episode has {table.cell(later, order.name)} too. Delete a repeated "
            "row, or give --order a column that tells them apart.",
        )
    return found


def check_ends(table: Table, found: Ordering, terminated: Column) -> None:
    if (early := (terminated.values[found.rows] == 1) & ~found.last).any():
        index, following = found.rows[early.argmax() :][:2]
        raise table.error(
            index,
            terminated.name,
            f"the episode ends here, and yet row {table.rows[following]} goes on with it. If the rows are not in "
            "order, name the column that orders them with --order. Otherwise give each episode an id of its own.",
        )


def check_is_in_order(table: Table, found: Ordering, column: Column) -> None:
    """Dates that go back, or step numbers that are out of turn, show that the rows are.

    Here and below, the column's values are in the order of `found`.
    """
    within, is_date = ~found.first[1:], (dates := date_order(column)) is not None
    values = column.values if dates is None else dates
    moves, is_named = np.diff(values), _NAMES_A_STEP.search(column.name)
    if not (is_date or column.is_whole) or np.all(moves[within] >= 0):
        return
    if not is_date:
        counts_down = np.all(moves[within] == -1) and (_COUNTS_DOWN.search(column.name) or not is_named)
        counts = np.all(np.diff(values[np.lexsort((values, found.episode))])[within] == 1)
        if counts_down or not counts or (within.sum() < 20 and not is_named):
            return
    raise table.error(
        found.rows[1 + (within & (moves < 0)).argmax()],
        column.name,
        f"this column seems to order each episode, and here it goes back. To sort the rows by it, add --order "
        f"{quote(column.name)}. If they are in order, add --order none",
    )


def check_has_every_step(table: Table, found: Ordering, column: Column) -> None:
    """Deleted rows would join steps that did not follow each other, and take their rewards along."""
    moves, within = np.diff(column.values), ~found.first[1:]
    counts = column.is_whole and _NAMES_A_STEP.search(column.name) and np.all(moves[within] > 0)
    if counts and np.sum(moves[within] == 1) > within.sum() / 2 and (jumps := within & (moves > 1)).any():
        before, after = column.values[jumps.argmax() :][:2]
        raise table.error(
            found.rows[1 + jumps.argmax()],
            column.name,
            f"it jumps from {before:.0f} to {after:.0f}, so rows seem to be missing. Restore them, or delete those "
            f"episodes whole. If none is missing, add --numbers {quote(column.name)}",
        )


def date_order(column: Column) -> Float[np.ndarray, " row"] | None:
    """Each row's rank, where the labels are dates such as 2024-01-31 or 31.01.2024. 01/02/2024 reads both ways."""
    keys = []
    for label in column.labels:
        if not (found := _YEAR_FIRST.match(label) or _DAY_FIRST.match(label)):
            return None
        rest = re.findall(r"\d+\.?\d*", label[found.end() :])
        keys.append([float(number) for number in (*found.group("year", "month", "day"), *rest) if number])
    ranks = np.full(len(keys) + 1, np.nan)
    ranks[sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
    return ranks[np.nan_to_num(column.values, nan=-1).astype(int)] if keys else None
