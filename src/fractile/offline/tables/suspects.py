"""Columns that a policy should probably not see. It would learn an id or a date by heart."""

import re

import numpy as np

from fractile.errors import quoted
from fractile.offline.tables.columns import Column
from fractile.offline.tables.dates import date_order
from fractile.offline.tables.episodes import Ordering
from fractile.offline.tables.leaks import HOLDS_A_CHANCE
from fractile.offline.tables.table import Table

MAX_CATEGORIES = 2_000
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$|^(?i:index|unnamed: \d+|row|row.?number)$")
_DATE_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp)$", re.IGNORECASE)
_END_NAME = re.compile(r"(is.?)?(done|terminal|terminat(ed|ion)|(?P<cut>truncat(ed|ion)|time.?out))s?", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}-\d\d\b|\d{{1,4}}([-/.])\d\d?\1\d{{2,4}}|\d{{4}}/\d\d?/\d|\d\d?:\d\d|\d\d?\W+{_MONTH}\W+\d\d|{_MONTH}\W+\d\d?\W+\d\d",
    re.IGNORECASE,
)
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?\D+")
_ENOUGH = 50  # Rows or episodes. Fewer can all differ by chance.


def suspicion(column: Column, found: Ordering) -> str:
    """What the column looks like, or nothing. Its values are in the order of `found`."""
    if name := _END_NAME.fullmatch(column.name):
        return "a time limit" if name["cut"] else "an episode's end"
    if _marks_some_ends(column, found):
        return "an episode's end"
    if is_date(column):
        return "a date or a time"
    return "an id" if _ID_NAME.search(column.name) or _is_id(column, found) else ""


def check_observation(table: Table, column: Column, found: Ordering, settled: bool) -> None:
    name = quoted(column.name)
    if not settled and (looks := suspicion(column, found)):
        keep = "--numbers" if column.kind == "number" and looks != "an id" else "--categories"
        use = {
            "an episode's end": f" Use it with --terminated {name}, and mark any time limits with --truncated.",
            "a time limit": f" Use it with --truncated {name}.",
            "a date or a time": f" So that estimates account for it, sort by it with --order {name}, or name it with "
            f"--adjust {name}." * _has_an_order(column),
        }
        if looks == "an id" and column.labels and _WITH_UNIT.fullmatch(column.labels[0]):
            use[looks] = " If it is a number, remove the unit."
        raise table.error(
            found.rows[0],
            column.name,
            f"{table.cell(found.rows[0], column.name)} looks like {looks}, which a policy should not see."
            f"{use.get(looks, '')} Leave it out with --ignore {name}, or keep it with {keep} {name}",
        )
    if len(column.labels) > MAX_CATEGORIES:
        raise table.error(
            found.rows[0],
            column.name,
            f"it has {len(column.labels):,} categories, and the limit is {MAX_CATEGORIES:,}. "
            f"Group them, or add --ignore {name}",
        )


def check_is_no_leak(table: Table, column: Column, found: Ordering, sign: str | None) -> None:
    if sign:
        name, keep = quoted(column.name), "--numbers" if column.kind == "number" else "--categories"
        remedy = f"Name it with --propensity {name}" if sign == HOLDS_A_CHANCE else f"Leave it out with --ignore {name}"
        raise table.error(
            found.rows[0],
            column.name,
            f"{sign}, so it seems to be from after the decision. {remedy}. If it was known before the decision, keep "
            f"it with {keep} {name}",
        )


def check_spellings(table: Table, column: Column, found: Ordering) -> None:
    """North and north are most likely one category."""
    seen: dict[str, int] = {}
    for code, label in enumerate(column.labels):
        if (other := seen.setdefault(label.casefold(), code)) != code:
            rare, usual = sorted((code, other), key=lambda own: np.sum(column.values == own))
            raise table.error(
                found.rows[np.argmax(column.values == rare)],
                column.name,
                f"{column.labels[rare]!r} is written {column.labels[usual]!r} elsewhere. Correct it, or keep the two "
                f"apart with --categories {quoted(column.name)}",
            )


def _has_an_order(column: Column) -> bool:
    return not column.labels or date_order(column) is not None


def is_date(column: Column) -> bool:
    if column.kind == "category":
        return all(_DATE.match(label) for label in column.labels[:100])
    low, high = column.known.min(), column.known.max()
    is_day = column.is_whole and 19_700_101 <= low <= high < 21_000_000 and np.all(column.known % 10_000 <= 1_231)
    is_instant = any(1e9 * unit < low < high < 2.2e9 * unit and high < 1.2 * low for unit in (1, 1e3, 1e6, 1e9))
    return bool(_DATE_NAME.search(column.name) or is_day or is_instant)


def _marks_some_ends(column: Column, found: Ordering) -> bool:
    """A flag that is set in last rows alone. If it is in all of them, it may be a deadline that was known."""
    is_set = column.values == 1
    is_flag = not column.labels and np.isin(column.known, (0, 1)).all()
    is_telling = _ENOUGH / 2 <= is_set.sum() < found.last.sum() < len(is_set) / 1.5
    return bool(is_flag and is_telling and found.last[is_set].all())


def _is_id(column: Column, found: Ordering) -> bool:
    """Text that seldom repeats, or whole numbers that count the rows or the episodes."""
    values, episodes = column.values, found.first.sum()
    per_episode = np.all(np.diff(values)[~found.first[1:]] == 0)
    if column.kind == "category":
        return len(column.labels) >= max(_ENOUGH, (episodes if per_episode else len(values)) / 2)
    if not column.is_whole or episodes == 1 or column.missing.any():
        return False
    own = values[found.first] if per_episode else values
    return bool(_ENOUGH <= len(own) == len(np.unique(own)) and np.ptp(own) < 10 * len(own))
