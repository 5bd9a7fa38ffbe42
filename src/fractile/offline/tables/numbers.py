"""Numbers as people write them: with a decimal comma, thousands separators, a currency's sign or a percent sign."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from fractile.offline.tables.table import Table
from fractile.spaces.numerals import MISSING, NUMERALS, TIDYING

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class Numerals:
    """A column of text, with the cells that each decimal mark can read."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self._text = cells
        self.missing = _flags(pc.or_(pc.is_null(cells), pc.is_in(pc.utf8_lower(cells), pa.array(sorted(MISSING)))))
        if not (self.missing | _matches(cells, _PLAIN)).all():
            for pattern, replacement in TIDYING:
                self._text = pc.replace_substring_regex(self._text, pattern, replacement)
        self.fits = {mark: _matches(self._text, f"^(?:{pattern})$") for mark, pattern in NUMERALS.items()}
        self.numeric = self.fits["."] | self.fits[","]

    @property
    def is_padded(self) -> bool:
        """Such as a postcode: digits alone, and some with a zero in front."""
        return bool(_matches(self._text, r"^0\d\d+$").any() and (self.missing | _matches(self._text, r"^\d+$")).all())

    def proven_marks(self) -> set[str]:
        return {mark for mark, other in (".,", ",.") if (self.fits[mark] & ~self.fits[other]).any()}

    def ambiguous(self, marks: str) -> Bool[np.ndarray, " row"]:
        return self.fits["."] & self.fits[","] & _matches(self._text, f"[{marks}]")

    def read(self, mark: str) -> Float[np.ndarray, " row"]:
        """NaN where a cell is no number."""
        text = pc.replace_substring(pc.if_else(pa.array(self.fits[mark]), self._text, None), ".,".replace(mark, ""), "")
        return pc.replace_substring(text, mark, ".").cast(pa.float64()).to_numpy()


def read_numbers(table: Table, name: str, own: Numerals, decimal: str | None, in_file: set[str]) -> np.ndarray:
    """The decimal mark is the user's, or what the column's cells prove, or what the other columns' do."""
    proven = [decimal] if decimal else sorted(own.proven_marks() or in_file)
    if len(proven) != 1:
        _check_is_clear(table, name, own, proven)
    return own.read(proven[0] if len(proven) == 1 else ".")


def _check_is_clear(table: Table, name: str, own: Numerals, proven: Sequence[str]) -> None:
    """A point is taken for a decimal mark, unless the file looks as if it came from where a comma is."""
    doubtful = own.ambiguous(".," if proven or table.separator == ";" else ",") | (own.fits[","] & ~own.fits["."])
    if doubtful.any():
        index = int(doubtful.argmax())
        raise table.error(
            index,
            name,
            f"the table does not make clear whether {table.cell(index, name)} has a decimal mark or a thousands "
            "separator. Say which mark the decimals have, with --decimal . or --decimal ,",
        )


def _matches(cells: pa.ChunkedArray, pattern: str) -> Bool[np.ndarray, " row"]:
    return _flags(pc.match_substring_regex(cells, pattern, ignore_case=True))


def _flags(values: pa.ChunkedArray) -> Bool[np.ndarray, " row"]:
    return values.fill_null(False).to_numpy()
