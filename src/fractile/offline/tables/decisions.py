"""A table's columns in their roles, checked, as whole episodes."""

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fractile.errors import FractileError, warn
from fractile.offline.datasets.stored_table import StoredTable
from fractile.offline.tables.actions import actions_in
from fractile.offline.tables.allowed import allowed_in
from fractile.offline.tables.columns import Column, categories_of, typed_columns
from fractile.offline.tables.context import context_of
from fractile.offline.tables.endings import Episodes, episodes_in
from fractile.offline.tables.episodes import Ordering, check_has_every_step, check_ids_are_not_reused, check_is_in_order
from fractile.offline.tables.files import read_table
from fractile.offline.tables.leaks import leaks
from fractile.offline.tables.refusals import Refusals
from fractile.offline.tables.suspects import check_is_no_leak, check_observation, check_spellings, is_date, suspicion
from fractile.offline.tables.table import Table
from fractile.spaces.observations import ObservationSpec
from fractile.spaces.rows import column_leaf, folded
from fractile.spaces.task import Task

_NAMES_A_COST = re.compile("cost|loss|penalt|expens|spend|delay", re.IGNORECASE)
_PLAIN_ROLES = "reward", "terminated", "truncated", "order"
_NAMED_ROLES = "allowed", "propensity"  # A column has these only where the user says so.


@dataclass(frozen=True)
class Reading:
    """What the user said of the table. `import_table` explains each."""

    episode: str | None = None
    action: Sequence[str] = ("action",)
    reward: str = "reward"
    terminated: str | None = None
    truncated: str | None = None
    order: str | None = None
    ignore: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    decimal: str | None = None
    drop_incomplete: bool = False
    cost: bool = False  # Of the column `reward`, less is better.
    continuous: bool = False
    encoding: str | None = None
    allowed: str | None = None
    propensity: str | None = None
    adjust: Sequence[str] = ()
    cluster: str | None = None


def decisions_in(given: Any, reading: Reading) -> tuple[StoredTable, list[str]]:
    """Also gives notes on what was left out."""
    table = read_table(given, [*reading.action, reading.reward, reading.episode or "episode"], reading.encoding)
    ignored, numbers, categories, adjusted = (
        {table.column(name, f"--{flag}") for name in getattr(reading, flag)}
        for flag in ("ignore", "numbers", "categories", "adjust")
    )
    roles, settled = _roles(table, reading, ignored), numbers | categories
    taken = {name for role, name in roles.items() if role != "order"}
    if twice := adjusted & (taken | ignored):
        raise FractileError(
            f"--adjust names {min(twice)!r}, which is ignored or has another role. Give it one of them."
        )
    cluster = "" if reading.cluster is None else table.column(reading.cluster, "--cluster")
    allowed, hidden = roles.pop("allowed", ""), taken | ignored | adjusted | ({cluster} - settled)
    seen = sorted((name for name in table.columns if name not in hidden), key=folded)
    used = dict.fromkeys([*seen, *sorted(adjusted), *(name for role, name in roles.items() if role != "episode")])
    refusals, codes = Refusals(), {*seen, *adjusted} - set(roles.values())
    amounts = {name for role, name in roles.items() if role in ("reward", "propensity")}
    columns = typed_columns(table, list(used), numbers | amounts, categories, reading.decimal, refusals, codes)
    if any(name in refusals for name in roles.values()):
        refusals.check(seen)
    if "episode" in roles:
        columns[roles["episode"]] = categories_of(roles["episode"], table.columns[roles["episode"]])

    episodes, notes = episodes_in(table, {role: columns[name] for role, name in roles.items()}, reading.drop_incomplete)
    found = episodes.ordering
    for name in columns:
        columns[name] = columns[name].at(found.rows)
    for name in [name for name in seen if name in columns and columns[name].missing.all()]:
        seen.remove(name)
        notes.append(f"{name!r} is empty, and is left out.")
    adjusted -= {name for name in adjusted if name in columns and columns[name].missing.all()}
    for column in _counters(
        table, [columns[name] for name in used if name in columns.keys() - taken], ignored - taken, found
    ):
        if reading.order is None:
            check_ids_are_not_reused(table, found, column)
            check_is_in_order(table, found, column)
        if column.name not in numbers:
            check_has_every_step(table, found, column)
    if (order := roles.get("order")) in seen and order not in settled and suspicion(columns[order], found):
        seen.remove(order)
        notes.append(f"{order!r} orders the rows, and the policy does not see it.")
    if order and order not in {*seen, *ignored} and is_date(columns[order]):
        adjusted.add(order)
    actions = [columns[name] for role, name in roles.items() if role.startswith("action")]
    observed, reward = [columns[name] for name in seen if name in columns], columns[roles["reward"]]
    signs = leaks(observed, actions, reward, found)
    for column in observed:
        with refusals.of(column.name):
            check_observation(table, column, found, column.name in settled)
            check_is_no_leak(table, column, found, None if column.name in settled else signs.get(column.name))
    for name in sorted(columns.keys() & {*seen, *roles.values()} - categories):
        with refusals.of(name):
            check_spellings(table, columns[name], found)
    refusals.check(seen)
    if not seen:
        raise FractileError(f"{table.name} has no column for what was seen before each decision. Add at least one.")

    if reading.cost:
        reward = Column(reward.name, "number", 0 - reward.values)
    elif _NAMES_A_COST.search(reward.name) and reward.known.min(initial=0) >= 0:
        warn(f"A policy will make {reward.name!r} as large as it can. If less is better, name it with --cost.")
    notes += [f"{name!r} is a duration, and is read in seconds." for name in used if name in table.durations]
    stored = _stored(table, observed, actions, reward, episodes, reading.continuous, allowed)
    context = context_of(
        table,
        episodes,
        actions[0],
        reward,
        columns.get(roles.get("propensity", "")),
        [columns[name] for name in sorted(adjusted, key=lambda name: (name != order, name))],
        categories_of(cluster, table.columns[cluster]).at(found.rows) if cluster else None,
        stored.task.is_factored,
    )
    notes += [f"Estimates use the logged chances in {roles['propensity']!r}."] if "propensity" in roles else []
    notes += [f"Estimates adjust for {', '.join(map(repr, sorted(adjusted)))}."] * bool(adjusted)
    if context.cluster is not None:
        notes.append(f"{cluster!r} gives {context.cluster.max() + 1:,} clusters of episodes.")
    if unfinished := np.count_nonzero(~episodes.terminated):
        notes.append(
            f"{unfinished:,} episodes do not terminate. The last row of each gives only its final observation."
        )
    return replace(stored, context=context), notes


def _roles(table: Table, reading: Reading, ignored: set[str]) -> dict[str, str]:
    """Each further action column has the role "action" and a number."""
    roles, named = {}, {"episode": reading.episode}
    named |= {f"action{place or ''}": name for place, name in enumerate(reading.action)}
    for role, name in (named | {role: getattr(reading, role) for role in _PLAIN_ROLES}).items():
        if role in ("episode", "order") and name == "none" and not table.find(name):
            continue
        if name is not None:
            roles[role] = table.column(name, _flag(role))
        elif role != "order" and (own := table.find(role)) and own not in ignored:
            roles[role] = own
    roles |= {
        role: table.column(name, _flag(role)) for role in _NAMED_ROLES if (name := getattr(reading, role)) is not None
    }
    if reading.episode is None and not roles.keys() & {"episode", "terminated", "truncated"}:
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


def _counters(table: Table, columns: list[Column], ignored: set[str], found: Ordering) -> Iterator[Column]:
    """The whole columns that may show the rows' order. An ignored one does too, if it can be read."""
    others = typed_columns(table, sorted(ignored - {column.name for column in columns}), (), (), None, Refusals())
    for column in (*columns, *(column.at(found.rows) for column in others.values())):
        if not column.missing.any():
            yield column


def _stored(
    table: Table,
    seen: Sequence[Column],
    actions: Sequence[Column],
    reward: Column,
    episodes: Episodes,
    continuous: bool,
    allowed: str,
) -> StoredTable:
    found, steps, lengths, copies = episodes.ordering, episodes.steps, episodes.lengths, episodes.copies
    if not lengths.any():
        raise FractileError(
            f"No episode of {table.name} terminates or has a second row. Check --episode and --terminated."
        )
    observations, leaves = np.empty((copies.sum(), len(seen)), np.float32), []
    for place, column in enumerate(map(Column.with_gaps_as_a_category, seen)):
        observations[:, place] = np.repeat(column.values, copies)
        leaves.append(column_leaf(column.name, column.kind, column.labels, bool(column.missing.any())))
    decided = ~np.any([column.missing for column in actions], axis=0)
    spec, played = actions_in(table, [column.at(decided) for column in actions], found, continuous)
    task, kept = Task(ObservationSpec.of_columns(leaves), spec, bool(allowed), allowed), lengths > 0
    played, flags = played[steps[decided]], {}
    if allowed:
        flags = {name: np.repeat(own, copies) for name, own in allowed_in(table, allowed, spec, episodes, played)}
    return StoredTable(
        task, observations, played, reward.values[steps], lengths[kept], episodes.terminated[kept], flags
    )
