"""A CSV file, a Parquet file, a workbook or a DataFrame, as a table."""

import json
import os
import zipfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from fractile.errors import FractileError, import_extra, printable, users_path
from fractile.offline.tables.table import HEAD_ROWS, Table, best_header, no_header, tidied
from fractile.offline.tables.text_files import from_text

_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def read_table(given: Any, landmarks: Sequence[str], encoding: str | None = None, pad: bool = False) -> Table:
    """The header is the first row with the most of the `landmarks`. With `pad`, a short row ends in empty cells."""
    if not isinstance(given, str | os.PathLike):
        return tidied("The table", _from_frame(given), first_row=0)
    path = users_path(given, "The table")
    if path.suffix.lower() in _OTHER_WORKBOOKS:
        raise FractileError(f"{path} is a workbook of another kind. In the spreadsheet, save it as .xlsx or as CSV.")
    try:
        if path.is_dir() or _first_bytes(path) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
            return tidied(str(path), pyarrow.parquet.read_table(path), first_row=1)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _from_workbook(path, landmarks)
        with pa.input_stream(path) as file:
            return from_text(path, landmarks, encoding or json.detect_encoding(file.read(4)), pad)
    except OSError as error:
        raise FractileError(f"Cannot read {path}: {os.strerror(error.errno) if error.errno else error}.") from None
    except pa.ArrowException as error:
        raise FractileError(f"Cannot read {path}: {printable(str(error), 200)}") from None


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _from_frame(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise FractileError(
            "Give the path of a CSV, Parquet or Excel file, or a DataFrame with one type in each column. This is a "
            f"{type(frame).__name__} ({printable(str(error), 200)})."
        ) from None


def _from_workbook(path: Path, landmarks: Sequence[str]) -> Table:
    """The one sheet that holds the table. Formulas give the values that the spreadsheet last computed."""
    openpyxl = import_extra("openpyxl", "data", "Reading a workbook")
    try:
        with path.open("rb") as file:
            sheets = {sheet.title: _rows(sheet) for sheet in openpyxl.load_workbook(file, True, data_only=True)}
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise FractileError(f"Cannot read {path} as a workbook: {printable(str(error), 200)}. Save it again.") from None
    found = {title: best_header([rows[:HEAD_ROWS]], landmarks) for title, rows in sheets.items()}
    if not (headers := {title: header for title, header in found.items() if header}):
        raise no_header(path)
    title, *rivals = (own for own in headers if headers[own].landmarks == max(h.landmarks for h in headers.values()))
    if rivals and headers[title].landmarks:
        raise FractileError(
            f"The sheets {printable(title)!r} and {printable(rivals[0])!r} of {path} both hold such a table. Join them "
            "in one sheet, or save one of them as a file of its own."
        )
    row, names = headers[title].row, headers[title].names
    columns = [_column(cells) for cells in zip_longest(*sheets[title][row + 1 :])]
    cells = pa.table(columns, [*names, *[""] * len(columns)][: len(columns)])
    return tidied(f"{path}, sheet {printable(title)!r}" if len(sheets) > 1 else str(path), cells, row + 2)


def _rows(sheet: Any) -> list[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs declare a smaller range than they fill.
    return list(sheet.values)


def _column(cells: Sequence[Any]) -> pa.Array:
    """A column of several types is read as the text that a CSV file would have."""
    kinds = {float if type(cell) is int else type(cell) for cell in cells if cell is not None}
    return pa.array(cells if len(kinds) <= 1 else [None if cell is None else str(cell) for cell in cells])
