"""What each column holds: numbers, flags or categories."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from fractile.spaces.rows import FLAG_WORDS, label_of
from fractile.tables.files import Table
from fractile.tables.numbers import Numerals, read_numbers

_LARGEST = 1e30  # Training squares them in float32.


@dataclass(frozen=True)
class Column:
    """A category's value is the place of its label. NaN is a missing value."""

    name: str
    kind: str  # "number", "flag" or "category"
    values: Float[np.ndarray, " row"]
    labels: tuple[str, ...] = ()

    @property
    def missing(self) -> Bool[np.ndarray, " row"]:
        return np.isnan(self.values)

    @property
    def is_whole(self) -> bool:
        return self.kind == "number" and bool(np.all(self.values % 1 == 0))

    def at(self, rows: np.ndarray) -> "Column":
        """Labels that no longer occur are dropped."""
        if self.kind != "category":
            return Column(self.name, self.kind, self.values[rows])
        used, codes = np.unique(self.values[rows].astype(int), return_inverse=True)
        return Column(self.name, self.kind, codes.astype(float), tuple(self.labels[code] for code in used))


def typed_columns(
    table: Table,
    names: Sequence[str],
    numbers: Collection[str],
    categories: Collection[str],
    decimal: str | None,
) -> dict[str, Column]:
    """The user has said that `numbers` and `categories` are such. Text is numbers where most of its cells are."""
    columns, numerals = {}, {}
    for name in names:
        cells = table.columns[name]
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
            raise table.error(
                0, name, f"it holds {cells.type}. Give each value a column, or add --ignore {quote(name)}"
            )
        if name in categories or pa.types.is_temporal(cells.type):
            columns[name] = categories_of(name, cells)
        elif cells.type != pa.string():
            kind = "flag" if cells.type == pa.bool_() else "number"
            columns[name] = Column(name, kind, cells.cast(pa.float64(), safe=False).to_numpy())
        elif (own := Numerals(cells)).numeric.sum() > (~own.missing).sum() / 2 or name in numbers:
            numerals[name] = own
        else:
            columns[name] = _flags_if_so(categories_of(name, cells), own.missing)
    for name, values in read_numbers(table, numerals, decimal).items():
        if (wrong := np.isnan(values) & ~numerals[name].missing).any():
            remedy = "" if name in numbers else f", or read the column with --categories {quote(name)}"
            index = int(wrong.argmax())
            raise table.error(
                index, name, f"{table.cell(index, name)} is not a number like the others. Correct it{remedy}"
            )
        columns[name] = Column(name, "number", values)
    for name, column in columns.items():
        if (huge := np.abs(column.values) > _LARGEST).any():
            raise table.error(int(huge.argmax()), name, f"it is beyond {_LARGEST:g}. Correct it, or use larger units.")
    return columns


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
    """So that order_2 comes before order_10."""
    stem = label.rstrip("0123456789")
    return stem.casefold(), len(label), label


def _flags_if_so(column: Column, missing: Bool[np.ndarray, " row"]) -> Column:
    codes = np.where(missing, 0, column.values).astype(int)
    meanings = np.array([FLAG_WORDS.get(label.lower(), np.nan) for label in column.labels] or [np.nan])[codes]
    if np.isnan(meanings[~missing]).any() or missing.all():
        return column
    return Column(column.name, "flag", np.where(missing, np.nan, meanings))
