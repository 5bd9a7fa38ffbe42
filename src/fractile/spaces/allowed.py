"""A column that names the actions which each row allowed."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from fractile.errors import FractileError, printable
from fractile.spaces.rows import by_name, folded, is_null, label_of

_PRINTED_LIST = re.compile(r"\s*\[(.*)\]\s*", re.DOTALL)  # As a DataFrame's lists are saved to text.
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,][^,]*)""")


def names_in(cell: Any) -> list[str]:
    """Of a list, or of text that is separated by bars."""
    if isinstance(cell, str):
        printed = _PRINTED_LIST.fullmatch(cell)
        cell = ["".join(item) for item in _ITEM.findall(printed[1])] if printed else cell.split("|")
    items = cell if isinstance(cell, list | tuple | set | np.ndarray) else [cell]
    return [name for item in items if not is_null(item) and (name := label_of(item))]


def key_of(name: str) -> str:
    """2 and 2.0 are one action, and so are Mail and mail."""
    try:
        return label_of(float(name))
    except ValueError:
        return folded(name)


def mask_of(column: str, cells: Sequence[Any], actions: Sequence[str]) -> Bool[np.ndarray, "row action"]:
    mask = np.array([among(actions, names_in(cell)) for cell in cells])
    if not (is_usable := mask.any(axis=1)).all():
        raise FractileError(
            f"The column {column!r} has {printable(str(cells[int(is_usable.argmin())]))!r}, which names none of the "
            f"policy's actions: {printable(', '.join(actions), 200)}."
        )
    return mask


def among(actions: Sequence[str], names: Sequence[str]) -> list[bool]:
    """A name that is exactly an action's means that action alone."""
    others = {key_of(name) for name in names if name not in actions}
    return [action in names or key_of(action) in others for action in actions]


def cells_in(rows: Any, column: str, batched: bool) -> list[Any]:
    """From a row, a list of rows, or a table of any library."""
    if isinstance(rows, list):
        return [cells_in(row, column, False)[0] for row in rows]
    rows, keys = by_name(rows, column)
    if folded(column) not in keys:
        raise FractileError(
            f"This policy learned with the allowed actions in the column {column!r}. Give that column too, or a mask."
        )
    cells = rows[keys[folded(column)]]
    return (cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells)) if batched else [cells]
