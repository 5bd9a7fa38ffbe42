"""A CSV file, a Parquet file or a DataFrame, as named columns whose rows keep their numbers."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from jaxtyping import Bool, Int

from fractile.errors import FractileError, printable, suggestion, users_path
from fractile.spaces.rows import folded

MAX_ROWS, MAX_COLUMNS = 50_000_000, 1_000
_SEPARATORS, _HEAD_ROWS, _HEAD_BYTES = ",;\t|", 100, 1_000_000
_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


@dataclass(frozen=True)
class Table:
    """Text is trimmed, and an empty cell is null."""

    name: str
    columns: dict[str, pa.ChunkedArray]
    rows: Int[np.ndarray, " row"]  # As a spreadsheet numbers them, or a DataFrame's positions.
    separator: str = ""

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


def read_table(given: Any, landmarks: Sequence[str]) -> Table:
    """A CSV file's header is the first row that has the most of the `landmarks`."""
    if not isinstance(given, str | os.PathLike):
        return _tidied("The table", _from_frame(given), first_row=0)
    path = users_path(given, "The table")
    if path.suffix.lower() in _WORKBOOKS:
        raise FractileError(f"{path} is a workbook. In the spreadsheet, save the sheet as CSV UTF-8.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _tidied(str(path), pyarrow.parquet.read_table(path), first_row=1)
        return _from_csv(path, landmarks)
    except OSError as error:
        raise FractileError(f"Cannot read {path}: {os.strerror(error.errno) if error.errno else error}.") from None
    except (UnicodeDecodeError, pa.ArrowException, csv.Error) as error:
        if "utf" in str(error).lower():
            raise FractileError(f"{path} is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8.") from None
        raise FractileError(f"Cannot read {path}: {printable(str(error), 200)}") from None


def _from_frame(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise FractileError(
            "Give the path of a CSV or Parquet file, or a DataFrame with one type in each column. This is a "
            f"{type(frame).__name__} ({printable(str(error), 200)})."
        ) from None


def _from_csv(path: Path, landmarks: Sequence[str]) -> Table:
    separator, row, lines, names = _header(path, {folded(name) for name in landmarks})
    blank: list[Any] = []
    ragged: list[Any] = []

    def skip_if_blank(invalid: Any) -> str:
        (ragged if invalid.text.strip(f' \t"{separator}') else blank).append(invalid)
        return "error" if ragged else "skip"

    places = [str(place) for place in range(len(names))]
    try:
        cells = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=lines, column_names=places),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise FractileError(
            f"{path}, row {ragged[0].number - lines + row}: the header has {len(names)} cells, and this row "
            f"{ragged[0].actual_columns}. Put quotes around a cell with a {separator!r}, "
            "and delete notes below the table."
        ) from None
    skipped = [own.number - lines - 1 for own in blank]
    return _tidied(str(path), cells.rename_columns(names), row + 1, skipped, separator)


def _header(path: Path, landmarks: set[str]) -> tuple[str, int, int, list[str]]:
    """The separator, the header's row, the lines up to its end, and its names."""
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as file:
        head = file.read(_HEAD_BYTES)
    found = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
        for row, cells in enumerate(islice(reader, _HEAD_ROWS), 1):
            names = {folded(cell) for cell in cells} - {""}
            if len(names) > 1:
                found.append(((len(names & landmarks), len(cells), -row), (separator, row, reader.line_num, cells)))
    if not found:
        raise FractileError(f"{path} has no header. Its first row should be such as: episode,stock,action,reward")
    widest = max(rank[1] for rank, _ in found)
    return max(found, key=lambda own: (own[0][0], own[0][1] == widest or bool(own[0][0]), own[0][2]))[1]


def _tidied(name: str, cells: pa.Table, first_row: int, skipped: Sequence[int] = (), separator: str = "") -> Table:
    """Without empty rows, and without the columns that have no name, such as a DataFrame's index."""
    if cells.num_rows > MAX_ROWS or cells.num_columns > MAX_COLUMNS:
        raise FractileError(
            f"{name} has {cells.num_rows:,} rows and {cells.num_columns:,} columns. The limits are {MAX_ROWS:,} and "
            f"{MAX_COLUMNS:,}. Keep those that you need."
        )
    columns, seen, filled = {}, set(), np.zeros(cells.num_rows, bool)
    for own, values in zip((" ".join(own.split()) for own in cells.column_names), cells.columns):
        if own and not own.startswith("__index_level_"):
            if folded(own) in seen:
                raise FractileError(f"{name} has two columns called {own!r}. Rename or remove one.")
            seen.add(folded(own))
            columns[own] = _with_nulls(values)
            filled |= columns[own].is_valid().to_numpy()
    rows = np.delete(first_row + np.arange(cells.num_rows + len(skipped)), list(skipped))
    if not filled.any():
        raise FractileError(f"{name} has no rows. It needs one for each decision.")
    return Table(name, columns, rows, separator).where(filled)


def _with_nulls(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(values.type):
        values = pa.chunked_array(
            [chunk.dictionary.cast(pa.string()).take(chunk.indices) for chunk in values.chunks], pa.string()
        )
    if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        if not pc.any(pc.match_substring_regex(values := values.cast(pa.string()), r"^$|^[\s\pZ]|[\s\pZ]$")).as_py():
            return values  # With no copy.
        values = pc.utf8_trim_whitespace(values)
        return pc.if_else(pc.equal(values, ""), None, values)
    if pa.types.is_decimal(values.type) or pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        return pc.if_else(pc.is_finite(values), values, None)
    return values
