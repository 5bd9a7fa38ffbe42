"""Which rows form each episode, and in what order."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fractile.errors import quoted
from fractile.offline.tables.columns import Column
from fractile.offline.tables.dates import date_order
from fractile.offline.tables.table import Table

Rows = Int[np.ndarray, " row"]
Flags = Bool[np.ndarray, " row"]
_COUNTS_DOWN = re.compile(r"left|remain|to.?go|until|down", re.IGNORECASE)
_NAMES_A_STEP = re.compile(r"step|time|day|week|month|hour|round|period|turn|^t$", re.IGNORECASE)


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

    def where(self, kept: Bool[np.ndarray, " row"]) -> "Ordering":
        """Each episode must keep its first row, or none."""
        return Ordering(self.rows[kept], self.first[kept])

    def up_to_first(self, marked: Bool[np.ndarray, " row"]) -> "Ordering":
        """Each episode stops at its first marked row. `marked` is in this order."""
        before = np.cumsum(marked) - marked
        return self.where(before == before[self.first][self.episode])


def ordering(
    table: Table, episode: Column | None, order: Column | None, terminated: Flags | None, truncated: Flags | None
) -> Ordering:
    """With no `episode`, each termination or truncation ends one. With none of the three, each row is one.

    An id is a new episode's where it comes back after a truncation, or after its termination and other ids' rows.
    """
    keys = [own.values for own in (order, episode) if own]
    rows = np.lexsort(keys) if keys else np.arange(len(table.rows))
    no = np.zeros(len(rows), bool)
    ended, terminal = ((no if flags is None else flags)[rows[:-1]] for flags in (terminated, truncated))
    if episode:
        comes_back = np.diff(rows) > 1 if order is None else False
        starts = (np.diff(episode.values[rows]) != 0) | terminal | (ended & comes_back)
    else:
        starts = ~no[1:] if terminated is None and truncated is None else ended | terminal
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
        f"{quoted(column.name)}. If they are in order, add --order none",
    )


def check_ids_are_not_reused(table: Table, found: Ordering, column: Column) -> None:
    """Files that were pasted together may each number their episodes from the start.

    An id's rows then lie in blocks, and a count of the steps starts again in each. So would the day of the month.
    """
    within, moves = ~found.first[1:], np.diff(column.values)
    breaks, inside = within & (np.diff(found.rows) > 1), within & (np.diff(found.rows) == 1)
    counts = column.is_whole and inside.any() and breaks.any() and np.all(moves[inside] == 1)
    if counts and np.all(column.values[1:][breaks] == column.values[found.first][found.episode[1:][breaks]]):
        earlier, later = found.rows[breaks.argmax() :][:2]
        raise table.error(
            later,
            column.name,
            f"it starts again here, in an episode whose rows stopped at row {table.rows[earlier]}. If this is another "
            "episode, give it an id of its own, or mark the ends in a column called terminated or truncated. If it is "
            "the same one, add --order none",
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
            f"episodes whole. If none is missing, add --numbers {quoted(column.name)}",
        )
