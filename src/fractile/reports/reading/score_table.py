"""A table of scores, read cell by cell, so that only the rows in use need to hold numbers."""

import math
from collections.abc import Sequence
from pathlib import Path

from fractile.errors import FractileError
from fractile.offline.tables.files import read_table
from fractile.offline.tables.numbers import Numerals

MAX_BYTES = 20_000_000


class ScoreTable:
    """`rows` are keyed by their number in the file, and their cells by column names in snake case."""

    def __init__(self, path: Path, landmarks: Sequence[str]) -> None:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise FractileError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit. Keep the rows that you need.")
        table = read_table(path, landmarks, pad=True)
        texts = {
            "_".join(name.lower().replace("-", " ").split()): own.cast("string") for name, own in table.columns.items()
        }
        if not texts.keys() & landmarks:
            raise FractileError(
                f"{path} has no column called {' or '.join(landmarks)}. Give it a header such as: agent,env,mean"
            )
        self.path, self.columns, self._separator = path, list(texts), table.separator
        cells = zip(*(own.fill_null("").to_pylist() for own in texts.values()))
        self.rows = {row: dict(zip(texts, own)) for row, own in zip(table.rows.tolist(), cells)}
        self._index = {row: index for index, row in enumerate(self.rows)}
        self._numerals = {name: Numerals(own) for name, own in texts.items()}
        self._readings = {name: {mark: own.read(mark) for mark in ".,"} for name, own in self._numerals.items()}
        self._decimal_marks = set[str]().union(*(own.proven_marks() for own in self._numerals.values()))

    def number(self, row: int, column: str, whole: bool = False) -> float | None:
        """None where the cell is empty. Where it reads two ways, the other cells decide the decimal mark."""
        index, cell = self._index[row], self.rows[row][column]
        if self._numerals[column].missing[index]:
            return None
        readings = {
            mark: float(own[index]) for mark, own in self._readings[column].items() if math.isfinite(own[index])
        }
        if not readings:
            raise self.error(row, f"{column} is {cell!r}. Write a plain number, such as 475.5, or leave it empty")
        if len(readings) == 2 and len(self._decimal_marks) == 1:
            return readings[min(self._decimal_marks)]
        if whole or len(set(readings.values())) == 1:
            return max(readings.values())
        if "," not in cell and self._separator != ";":
            return readings["."]
        raise self.error(
            row,
            f"{column} is {cell!r}, which could be {readings['.']:g} or {readings[',']:g}. "
            "Save the numbers with no thousands separator, and with two or four decimals",
        )

    def holds_numbers(self, column: str) -> bool:
        return bool(self._numerals[column].numeric.any())

    def error(self, row: int, problem: str) -> FractileError:
        return FractileError(f"{self.path}, row {row}: {problem}.")
