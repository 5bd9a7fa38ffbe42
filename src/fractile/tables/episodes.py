"""Which rows form each episode, and in what order."""

import re
from collections.abc import Iterable
from shlex import quote
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fractile.tables.columns import Column
from fractile.tables.files import Table

Rows = Int[np.ndarray, " row"]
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


def check_is_in_order(table: Table, found: Ordering, columns: Iterable[Column]) -> None:
    """A column that numbers each episode's steps, and is out of turn, shows that the rows are.

    The columns' values are in the order of `found`.
    """
    within = ~found.first[1:]
    for column in columns:
        if not column.is_whole or not within.any():
            continue
        values, moves = column.values, np.diff(column.values)
        counts_down = np.all(moves[within] == -1) and (
            _COUNTS_DOWN.search(column.name) or not _NAMES_A_STEP.search(column.name)
        )
        if np.all(moves[within] > 0) or counts_down or (within.sum() < 20 and not _NAMES_A_STEP.search(column.name)):
            continue
        if np.all(np.diff(values[np.lexsort((values, found.episode))])[within] == 1):
            raise table.error(
                found.rows[1 + (within & (moves < 0)).argmax()],
                column.name,
                "this column counts each episode's steps, and here it goes back. To sort the rows by it, add --order "
                f"{quote(column.name)}. If they are in order, add --numbers {quote(column.name)}",
            )
