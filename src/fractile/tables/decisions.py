"""A table's columns in their roles, checked, as whole episodes."""

import contextlib
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np

from fractile.envs.stored_table import StoredTable
from fractile.errors import FractileError, warn
from fractile.spaces.observations import ObservationSpec
from fractile.spaces.rows import column_leaf, folded
from fractile.spaces.task import Task
from fractile.tables.actions import actions_in
from fractile.tables.columns import Column, categories_of, typed_columns
from fractile.tables.episodes import Ordering, check_ends, check_has_every_step, check_is_in_order, date_order, ordering
from fractile.tables.files import Table, read_table
from fractile.tables.suspects import check_observation, check_spellings, suspicion

_NAMES_A_COST = re.compile("cost|loss|penalt|expens|spend|delay", re.IGNORECASE)
_DROP = "Fill it in, or leave out such episodes with --drop-incomplete"


@dataclass(frozen=True)
class Reading:
    """What the user said of the table. `import_table` explains each."""

    episode: str | None = None
    action: Sequence[str] = ("action",)
    reward: str = "reward"
    terminated: str | None = None
    order: str | None = None
    ignore: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    decimal: str | None = None
    drop_incomplete: bool = False
    cost: bool = False  # Of the column `reward`, less is better.
    continuous: bool = False


def decisions_in(given: Any, reading: Reading) -> tuple[StoredTable, list[str]]:
    """Also gives notes on what was left out."""
    table = read_table(given, [*reading.action, reading.reward, reading.episode or "episode"])
    ignored, numbers, categories = (
        {table.column(name, f"--{flag}") for name in getattr(reading, flag)}
        for flag in ("ignore", "numbers", "categories")
    )
    roles = _roles(table, reading, ignored)
    taken = {name for role, name in roles.items() if role != "order"}
    seen = sorted((name for name in table.columns if name not in taken | ignored), key=folded)
    used = dict.fromkeys([*seen, *(name for role, name in roles.items() if role != "episode")])
    columns = typed_columns(table, list(used), numbers | {roles["reward"]}, categories, reading.decimal)
    if "episode" in roles:
        columns[roles["episode"]] = categories_of(roles["episode"], table.columns[roles["episode"]])

    found, notes = _whole_episodes(table, columns, roles, reading.drop_incomplete)
    for name in columns:
        columns[name] = columns[name].at(found.rows)
    for column in _counters(table, {name: columns[name] for name in used if name not in taken}, ignored - taken, found):
        if reading.order is None:
            check_is_in_order(table, found, column)
        if column.name not in numbers:
            check_has_every_step(table, found, column)
    if (order := roles.get("order")) in seen and order not in numbers | categories and suspicion(columns[order], found):
        seen.remove(order)
        notes.append(f"{order!r} orders the rows, and the policy does not see it.")
    for name in seen:
        check_observation(table, columns[name], found, name in numbers | categories)
    for name in {*seen, *roles.values()} - categories:
        check_spellings(table, columns[name], found)
    if reading.cost:
        columns[roles["reward"]] = Column(roles["reward"], "number", 0 - columns[roles["reward"]].values)
    elif _NAMES_A_COST.search(roles["reward"]) and columns[roles["reward"]].values.min() >= 0:
        warn(f"A policy will make {roles['reward']!r} as large as it can. If less is better, name it with --cost.")
    if not seen:
        raise FractileError(f"{table.name} has no column for what was seen before each decision. Add at least one.")
    by_role = {role: columns[name] for role, name in roles.items()}
    stored = _stored(table, [columns[name] for name in seen], by_role, found, reading.continuous)
    if unfinished := int(found.first.sum() - stored.terminated.sum()):
        notes.append(
            f"{unfinished:,} episodes do not terminate. The last row of each gives only its final observation."
        )
    return stored, notes


def _roles(table: Table, reading: Reading, ignored: set[str]) -> dict[str, str]:
    """Each further action column has the role "action" and a number."""
    roles, named = {}, {"episode": reading.episode}
    named |= {f"action{place or ''}": name for place, name in enumerate(reading.action)}
    for role, name in (named | {role: getattr(reading, role) for role in ("reward", "terminated", "order")}).items():
        if role in ("episode", "order") and name == "none" and not table.find(name):
            continue
        if name is not None:
            roles[role] = table.column(name, _flag(role))
        elif role != "order" and (own := table.find(role)) and own not in ignored:
            roles[role] = own
    if reading.episode is None and not roles.keys() & {"episode", "terminated"}:
        raise FractileError(
            f"{table.name} has no column 'episode'. Name the one that says which rows belong together with --episode. "
            "If each row stands alone, add --episode none"
        )
    if twice := [name for name in roles.values() if list(roles.values()).count(name) > 1]:
        both = " and ".join(_flag(role) for role, name in roles.items() if name == twice[0])
        raise FractileError(f"{both} are both the column {twice[0]!r}. Give each its own.")
    return roles


def _flag(role: str) -> str:
    return "--" + role.rstrip(string.digits)


def _counters(table: Table, columns: dict[str, Column], ignored: set[str], found: Ordering) -> Iterator[Column]:
    """The columns that may show the rows' order. An ignored one does too, if it is whole and can be read."""
    yield from columns.values()
    for name in sorted(ignored - columns.keys()):
        with contextlib.suppress(FractileError):
            if not (column := typed_columns(table, [name], (), (), None)[name]).missing.any():
                yield column.at(found.rows)


def _whole_episodes(
    table: Table, columns: dict[str, Column], roles: dict[str, str], drop: bool
) -> tuple[Ordering, list[str]]:
    episode, order, terminated = (columns.get(roles.get(role, "")) for role in ("episode", "order", "terminated"))
    for name, column in columns.items():
        if column.missing.all() and name not in roles.values():
            raise FractileError(f"{table.name}: the column {name!r} is empty. Leave it out with --ignore {quote(name)}")
        if column.missing.any() and (column is episode or not drop):
            remedy = "Fill it in, or delete the row if it is a total or a note." if column is episode else _DROP
            ignore = "" if name in roles.values() else f", or the column with --ignore {quote(name)}"
            raise table.error(int(column.missing.argmax()), name, f"the value is missing. {remedy}{ignore}")
    if (
        terminated
        and (wrong := ~(np.isin(terminated.values, (0, 1)) | terminated.missing) | bool(terminated.labels)).any()
    ):
        index = int(wrong.argmax())
        raise table.error(index, terminated.name, f"{table.cell(index, terminated.name)} is not true, false, 1 or 0.")
    if order and order.labels:
        if (ranks := date_order(order)) is None:
            advice = "Give --order numbers, or dates such as 2024-01-31 or 31.01.2024."
            raise table.error(0, order.name, f"{table.cell(0, order.name)} has no clear order. {advice}")
        order = Column(order.name, "number", ranks)
    every = ordering(table, episode, order, terminated)
    found = every.without_episodes_of(np.any([column.missing for column in columns.values()], axis=0))
    if not len(found.rows):
        emptiest = max(columns.values(), key=lambda column: column.missing.sum()).name
        raise FractileError(
            f"Every episode of {table.name} lacks a value, mostly of {emptiest!r}. Try --ignore {quote(emptiest)}"
        )
    if terminated:
        check_ends(table, found, terminated)
    dropped = every.first.sum() - found.first.sum()
    return found, [f"{dropped:,} episodes with a missing value are left out."] if dropped else []


def _stored(
    table: Table, seen: Sequence[Column], roles: dict[str, Column], found: Ordering, continuous: bool
) -> StoredTable:
    """An episode that terminated repeats its last observation. Any other's last row is just that."""
    ends = roles["terminated"].values == 1 if "terminated" in roles else found.last
    steps = ~found.last | ends
    lengths = np.bincount(found.episode, steps).astype(np.int64)
    if not lengths.any():
        raise FractileError(
            f"No episode of {table.name} terminates or has a second row. Check --episode and --terminated."
        )
    copies = np.where(lengths[found.episode] > 0, 1 + ends, 0)
    observations = np.empty((copies.sum(), len(seen)), np.float32)
    for place, column in enumerate(seen):
        observations[:, place] = np.repeat(column.values, copies)
    decided = [column for role, column in roles.items() if role.startswith("action")]
    spec, actions = actions_in(table, decided, found, continuous)
    task = Task(ObservationSpec(tuple(column_leaf(own.name, own.kind, own.labels) for own in seen)), spec)
    kept = lengths > 0
    return StoredTable(
        task, observations, actions[steps], roles["reward"].values[steps], lengths[kept], ends[found.last][kept]
    )
