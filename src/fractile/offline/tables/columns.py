"""What each column holds: numbers, flags or categories."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from fractile.errors import printable, quoted
from fractile.offline.tables.numbers import Numerals, read_numbers
from fractile.offline.tables.refusals import Refusals
from fractile.offline.tables.table import Table
from fractile.spaces.rows import FLAG_WORDS, MISSING_LABEL, label_of

_LARGEST = 1e30  # Training squares them in float32.


@dataclass(frozen=True)
class Column:
    """A category's value is the index of its label. NaN is a missing value."""

    name: str
    kind: str  # "number", "flag" or "category"
    values: Float[np.ndarray, " row"]
    labels: tuple[str, ...] = ()

    @property
    def missing(self) -> Bool[np.ndarray, " row"]:
        return np.isnan(self.values)

    @property
    def known(self) -> Float[np.ndarray, " known"]:
        return self.values[~self.missing]

    @property
    def is_whole(self) -> bool:
        return self.kind == "number" and bool(np.all(self.known % 1 == 0))

    def at(self, rows: np.ndarray) -> "Column":
        """Labels that no longer occur are dropped."""
        values = self.values[rows]
        if self.kind != "category":
            return Column(self.name, self.kind, values)
        used, values[~np.isnan(values)] = np.unique(values[~np.isnan(values)].astype(int), return_inverse=True)
        return Column(self.name, self.kind, values, tuple(self.labels[code] for code in used))

    def with_gaps_as_a_category(self) -> "Column":
        if self.kind != "category" or not self.missing.any():
            return self
        values = np.nan_to_num(self.values, nan=len(self.labels))
        return Column(self.name, self.kind, values, (*self.labels, MISSING_LABEL))


def typed_columns(
    table: Table,
    names: Sequence[str],
    numbers: Collection[str],
    categories: Collection[str],
    decimal: str | None,
    refusals: Refusals,
    codes: Collection[str] = (),
) -> dict[str, Column]:
    """The user has said that `numbers` and `categories` are such. Text is numbers where most of its cells are.

    Among `codes`, digits are a category if the table's own type says so, or if they have zeros in front.
    """
    columns, numerals = {}, {}
    for name in names:
        cells, may_be_code = table.columns[name], name in codes and name not in numbers
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
            with refusals.of(name):
                advice = f"Give each value a column, or add --ignore {quoted(name)}"
                raise table.error(0, name, f"it holds {printable(str(cells.type))}. {advice}")
        elif name in categories or (pa.types.is_temporal(cells.type) and name not in numbers):
            columns[name] = categories_of(name, cells)
        elif cells.type != pa.string() and not pa.types.is_temporal(cells.type):
            kind = "flag" if cells.type == pa.bool_() else "number"
            columns[name] = Column(name, kind, cells.cast(pa.float64(), safe=False).to_numpy())
        else:
            own = Numerals(cells.cast(pa.string()))
            is_code = may_be_code and (name in table.categorical or own.is_padded)
            if name in numbers or (own.numeric.sum() > (~own.missing).sum() / 2 and not is_code):
                numerals[name] = own
            else:
                columns[name] = _flags_if_so(categories_of(name, cells), own.missing)
    marks = {mark for own in numerals.values() for mark in own.proven_marks()}
    for name, own in numerals.items():
        with refusals.of(name):
            values = read_numbers(table, name, own, decimal, marks)
            if (wrong := np.isnan(values) & ~own.missing).any():
                remedy = "" if name in numbers else f", or read the column with --categories {quoted(name)}"
                index = int(wrong.argmax())
                raise table.error(
                    index, name, f"{table.cell(index, name)} is not a number like the others. Correct it{remedy}"
                )
            columns[name] = Column(name, "number", values)
    for name, column in columns.items():
        with refusals.of(name):
            if (huge := np.abs(column.values) > _LARGEST).any():
                problem = (
                    f"it is infinite or beyond {_LARGEST:g}. Put a finite number in its place, or use larger units."
                )
                raise table.error(int(huge.argmax()), name, problem)
    return {name: column for name, column in columns.items() if name not in refusals}


def categories_of(name: str, cells: pa.ChunkedArray) -> Column:
    """The labels are sorted, so that the order of the rows means nothing."""
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.string())
    distinct = pc.unique(cells).drop_null()
    texts = [label_of(value) for value in distinct.to_pylist()]
    labels = sorted(set(texts), key=_in_order)
    places = {label: place for place, label in enumerate(labels)}
    codes = pa.array([places[text] for text in texts], pa.float64()).take(pc.index_in(cells, distinct))
    return Column(name, "category", codes.to_numpy(), tuple(labels))


def _in_order(label: str) -> tuple[Any, ...]:
    """A natural sort key, so that order_2 comes before order_10."""
    stem = label.rstrip("0123456789")
    return stem.casefold(), len(label), label


def _flags_if_so(column: Column, missing: Bool[np.ndarray, " row"]) -> Column:
    codes = np.where(missing, 0, column.values).astype(int)
    meanings = np.array([FLAG_WORDS.get(label.lower(), np.nan) for label in column.labels] or [np.nan])[codes]
    if np.isnan(meanings[~missing]).any() or missing.all():
        return column
    return Column(column.name, "flag", np.where(missing, np.nan, meanings))
