"""Named columns whose rows keep their numbers, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from fractile.errors import FractileError, printable, suggestion
from fractile.spaces.rows import folded

MAX_ROWS, MAX_COLUMNS = 50_000_000, 1_000
HEAD_ROWS = 100  # Among which the header is sought.
_SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class Table:
    """Text is trimmed, an empty cell is null, and a duration is a number of seconds."""

    name: str
    columns: dict[str, pa.ChunkedArray]
    rows: Int[np.ndarray, " row"]  # As a spreadsheet numbers them, or a DataFrame's positions.
    separator: str = ""
    categorical: frozenset[str] = frozenset()  # Columns whose own type says that they are categories.
    durations: frozenset[str] = frozenset()

    def find(self, name: str) -> str | None:
        return next((own for own in self.columns if folded(own) == folded(name)), None)

    def column(self, name: str, flag: str) -> str:
        if (own := self.find(name)) is None:
            advice = suggestion(name, self.columns)
            raise FractileError(
                f"{self.name} has no column {name!r}. Name one that it has with {flag}. {advice}".strip()
            )
        return own

    def error(self, index: int, column: str, problem: str) -> FractileError:
        return FractileError(f"{self.name}, row {self.rows[index]}, column {column!r}: {problem}")

    def cell(self, index: int, column: str) -> str:
        return repr(printable(str(self.columns[column][int(index)]), 40))

    def where(self, kept: Bool[np.ndarray, " row"]) -> "Table":
        if kept.all():
            return self
        return replace(
            self, columns={name: own.filter(kept) for name, own in self.columns.items()}, rows=self.rows[kept]
        )


class Header(NamedTuple):
    landmarks: int  # How many of the roles' columns it names.
    reading: int
    row: int  # From 0.
    names: list[str]


def best_header(readings: Sequence[Sequence[Sequence[Any]]], landmarks: Sequence[str]) -> Header | None:
    """Of several readings of the first rows: the earliest row with the most landmarks, or else the earliest widest."""
    wanted, found = set(map(folded, landmarks)), []
    for reading, rows in enumerate(readings):
        for row, cells in enumerate(rows):
            names = ["" if cell is None else str(cell) for cell in cells]
            if len(distinct := set(map(folded, names)) - {""}) > 1:
                found.append(Header(len(distinct & wanted), reading, row, names))
    widest = max((len(header.names) for header in found), default=0)
    return max(
        found, key=lambda own: (own.landmarks, len(own.names) == widest or own.landmarks > 0, -own.row), default=None
    )


def no_header(path: Path) -> FractileError:
    return FractileError(f"{path} has no header. Its first row should name the columns, with commas between them.")


def tidied(name: str, cells: pa.Table, first_row: int, skipped: Sequence[int] = (), separator: str = "") -> Table:
    """Without empty rows, and without the columns that have no name, such as a DataFrame's index."""
    if cells.num_rows > MAX_ROWS or cells.num_columns > MAX_COLUMNS:
        raise FractileError(
            f"{name} has {cells.num_rows:,} rows and {cells.num_columns:,} columns. The limits are {MAX_ROWS:,} and "
            f"{MAX_COLUMNS:,}. Keep those that you need."
        )
    given, seen = {}, set()
    for own, values in zip((" ".join(own.split()) for own in cells.column_names), cells.columns):
        if own and not own.startswith("__index_level_"):
            if folded(own) in seen:
                raise FractileError(f"{name} has two columns called {own!r}. Rename or remove one.")
            seen.add(folded(own))
            given[own] = values
    columns, filled = {own: _with_nulls(_plain(values)) for own, values in given.items()}, np.zeros(len(cells), bool)
    for values in columns.values():
        filled |= values.is_valid().to_numpy()
    if not filled.any():
        raise FractileError(f"{name} has no rows below its header.")
    rows = np.delete(first_row + np.arange(cells.num_rows + len(skipped)), list(skipped))
    categorical, durations = (
        frozenset(own for own, values in given.items() if is_such(values.type))
        for is_such in (pa.types.is_dictionary, pa.types.is_duration)
    )
    return Table(name, columns, rows, separator, categorical, durations).where(filled)


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one of the few types that the rest of the importer reads."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return pa.chunked_array([_texts(own.dictionary).take(own.indices) for own in values.chunks], pa.string())
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(kind):
        return pa.chunked_array(map(_texts, values.chunks), pa.string())
    if pa.types.is_duration(kind):
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), float(_SECONDS[kind.unit]))
    if kind == pa.float32():  # By its shortest text, or 0.1 would become 0.10000000149.
        return values.cast(pa.string()).cast(pa.float64())
    return values.cast(pa.float64()) if pa.types.is_decimal(kind) or pa.types.is_floating(kind) else values


def _texts(values: pa.Array) -> pa.Array:
    """Ids such as UUIDs, and pandas' intervals and periods, have no cast to text."""
    if isinstance(values.type, pa.BaseExtensionType) and values.type.extension_name.startswith("pandas."):
        return pa.array(
            [None if null else str(own) for own, null in zip(values.to_pandas(), values.is_null().to_pylist())],
            pa.string(),
        )
    if isinstance(values.type, pa.BaseExtensionType) or pa.types.is_nested(values.type) or "binary" in str(values.type):
        texts = (
            own.hex() if isinstance(own, bytes) else None if own is None else str(own) for own in values.to_pylist()
        )
        return pa.array(texts, pa.string())
    return values.cast(pa.string())


def _with_nulls(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        if not pc.any(pc.match_substring_regex(values := values.cast(pa.string()), r"^$|^[\s\pZ]|[\s\pZ]$")).as_py():
            return values  # With no copy.
        values = pc.utf8_trim_whitespace(values)
        return pc.if_else(pc.equal(values, ""), None, values)
    return pc.if_else(pc.is_nan(values), None, values) if values.type == pa.float64() else values
