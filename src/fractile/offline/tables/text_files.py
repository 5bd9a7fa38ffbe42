"""Text that is separated by commas, semicolons, tabs or bars, as a table."""

import codecs
import contextlib
import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fractile.errors import FractileError, printable
from fractile.offline.tables.table import HEAD_ROWS, Table, best_header, no_header, tidied

_SEPARATORS, _HEAD_CHARACTERS = ",;\t|", 1_000_000


class _Layout(NamedTuple):
    encoding: str
    separator: str
    row: int  # The header's, from 1.
    lines: int  # Up to the header's end.
    names: list[str]
    pad: bool = False


class _Misquoted(FractileError):
    """The rows may be whole if quote marks are taken as plain text."""


def from_text(path: Path, landmarks: Sequence[str], encoding: str, pad: bool) -> Table:
    try:
        layout = _layout(path, landmarks, codecs.lookup(encoding).name)._replace(pad=pad)
        try:
            return _read(path, layout, quoted=True)
        except _Misquoted as error:
            try:
                return _read(path, layout, quoted=False)
            except _Misquoted:
                raise FractileError(str(error)) from None
    except LookupError:
        raise FractileError(f"{encoding!r} is no encoding of text. Try cp1252, utf-16 or utf-8.") from None
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if not isinstance(error, UnicodeError) and "utf" not in str(error).lower():
            raise FractileError(f"Cannot read {path}: {printable(str(error), 200)}") from None
        raise FractileError(
            f"{path} is not {encoding.upper().removesuffix('-SIG')} text. Save it as CSV UTF-8, or name its encoding "
            "to `fractile import` with --encoding. Excel's plain CSV has cp1252 in western Europe and the Americas."
        ) from None


def _layout(path: Path, landmarks: Sequence[str], encoding: str) -> _Layout:
    encoding = encoding.removesuffix("-sig")  # Arrow skips the mark itself.
    with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
        head = file.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
    readings = [_first_rows(head, separator) for separator in _SEPARATORS]
    if (header := best_header([[cells for cells, _ in rows] for rows in readings], landmarks)) is None:
        raise no_header(path)
    lines = readings[header.reading][header.row][1]
    return _Layout(encoding, _SEPARATORS[header.reading], header.row + 1, lines, header.names)


def _first_rows(head: str, separator: str) -> list[tuple[list[str], int]]:
    """Each with the lines up to its end. A quote that never closes ends them early."""
    reader, rows = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True), []
    with contextlib.suppress(csv.Error):
        for cells in islice(reader, HEAD_ROWS):
            rows.append((cells, reader.line_num))
    return rows


def _read(path: Path, layout: _Layout, quoted: bool) -> Table:
    encoding, separator, row, lines, names, pad = layout
    blank: list[Any] = []
    ragged: list[Any] = []

    def skip_if_blank(invalid: Any) -> str:
        (ragged if invalid.text.strip(f' \t"{separator}') else blank).append(invalid)
        return "error" if ragged else "skip"

    places = [str(place) for place in range(len(names))]
    try:
        cells = pyarrow.csv.read_csv(
            _padded(path, layout) if pad else path,
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=lines, column_names=places, encoding=encoding),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise _Misquoted(f"{path} has a quote mark that never closes. Close or remove it.") from None
        if not ragged:
            raise
        cause = (
            "Close the quote that begins in it."
            if ragged[0].text.count('"') % 2
            else (f"Put quotes around a cell with a {separator!r}, and delete notes below the table.")
        )
        raise _Misquoted(
            f"{path}, row {ragged[0].number - lines + row}: the header has {len(names)} cells, and this row "
            f"{ragged[0].actual_columns}. {cause}"
        ) from None
    columns = cells.columns if quoted else [pc.replace_substring_regex(own, '^"(.*)"$', r"\1") for own in cells.columns]
    skipped = [own.number - lines - 1 for own in blank]
    table = tidied(str(path), pa.table(columns, names), row + 1, skipped, separator)
    if quoted:
        _check_swallows_no_rows(table, len(names))
    return table


def _padded(path: Path, layout: _Layout) -> io.BytesIO:
    """Arrow refuses a short row, so each is filled up first."""
    text = io.StringIO(newline="")
    with io.TextIOWrapper(pa.input_stream(path), layout.encoding, newline="") as file:
        rows = csv.reader(file, delimiter=layout.separator, skipinitialspace=True)
        csv.writer(text, delimiter=layout.separator).writerows(
            row + [""] * (len(layout.names) - len(row)) for row in rows
        )
    return io.BytesIO(text.getvalue().encode(layout.encoding))


def _check_swallows_no_rows(table: Table, width: int) -> None:
    """Arrow takes all that follows a stray quote mark as one cell, up to the next such mark."""
    mark = re.escape(table.separator)
    whole_row = rf"[\r\n]([^\r\n{mark}]*{mark}){{{width - 1}}}"
    for name, cells in table.columns.items():
        if (index := pc.index(pc.match_substring_regex(cells, whole_row), True).as_py()) >= 0:
            problem = "a quote mark begins here, and takes in the rows below. Close or remove it."
            raise _Misquoted(str(table.error(index, name, problem)))
