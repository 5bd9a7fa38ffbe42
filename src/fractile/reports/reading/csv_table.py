"""A CSV file as a spreadsheet saves it: any usual separator, rows above the header, and local numbers."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fractile.errors import FractileError
from fractile.spaces.numerals import MISSING, NUMERALS

MAX_BYTES = 20_000_000
_TIDY = str.maketrans({"\N{MINUS SIGN}": "-", "'": None, "\N{RIGHT SINGLE QUOTATION MARK}": None})


@dataclass(frozen=True)
class CsvTable:
    """`rows` are keyed by their line in the file, and their cells by column names in lower case."""

    path: Path
    separator: str
    columns: list[str]
    rows: dict[int, dict[str, str]]

    @classmethod
    def read(cls, path: Path, landmarks: Collection[str]) -> "CsvTable":
        """The header is the first row that has one of the `landmarks` beside another column."""
        text = _text(path)
        for separator in ",;\t|":
            rows = _rows(path, text, separator)
            for _, cells in rows:
                names = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
                columns = [name for name in names if name]
                if len(columns) < 2 or not set(columns) & set(landmarks):
                    continue
                if twice := [name for name in columns if columns.count(name) > 1]:
                    raise FractileError(f"{path} has two columns called {twice[0]}. Rename or remove one.")
                return cls(
                    path, separator, columns, {line: _named(path, line, names, row) for line, row in rows if any(row)}
                )
        raise FractileError(
            f"{path} has no column called {' or '.join(landmarks)}. Give it a header such as: agent,env,mean"
        )

    def number(self, line: int, column: str, whole: bool = False) -> float | None:
        """None where the cell is empty."""
        cell = self.rows[line][column]
        if cell.lower() in MISSING:
            return None
        readings = _readings(cell)
        if len(set(readings.values())) > 1:
            if self._decimal_mark:
                return readings[self._decimal_mark]
            if whole:
                return max(readings.values())
            if "," not in cell and self.separator != ";":
                return readings["."]
            raise self.error(
                line,
                f"{column} is {cell!r}, which could be {readings['.']:g} or {readings[',']:g}. "
                "Save the numbers with no thousands separator, and with two or four decimals",
            )
        if not readings:
            raise self.error(line, f"{column} is {cell!r}. Write a plain number, such as 475.5, or leave it empty")
        return next(iter(readings.values()))

    def holds_numbers(self, column: str) -> bool:
        return any(_readings(row[column]) for row in self.rows.values())

    def error(self, line: int, problem: str) -> FractileError:
        return FractileError(f"{self.path}, line {line}: {problem}.")

    @cached_property
    def _decimal_mark(self) -> str | None:
        """What the cells that can be read in only one way agree on."""
        cells = {cell for row in self.rows.values() for cell in row.values() if "." in cell or "," in cell}
        marks = {mark for readings in map(_readings, cells) if len(readings) == 1 for mark in readings}
        return marks.pop() if len(marks) == 1 else None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise FractileError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit. Keep the rows that you need.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise FractileError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FractileError(f"{path} is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8.") from None


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        raise FractileError(f"{path}, line {reader.line_num}: {error}. Is a closing quote missing?") from None


def _named(path: Path, line: int, names: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(names) :]):
        raise FractileError(
            f"{path}, line {line}: there are more cells than the header has. Put quotes around a cell with a comma."
        )
    return {name: cell for name, cell in zip(names, cells + [""] * len(names)) if name}


def _readings(cell: str) -> dict[str, float]:
    """The number that a cell holds, by each decimal mark with which it is one."""
    text = re.sub(r"^\((.*)\)$", r"-\1", unicodedata.normalize("NFKC", cell).translate(_TIDY).replace(" ", "").lower())
    readings = {
        mark: float(text.replace("," if mark == "." else ".", "").replace(mark, "."))
        for mark, pattern in NUMERALS.items()
        if re.fullmatch(pattern, text)
    }
    return {mark: number for mark, number in readings.items() if math.isfinite(number)}
