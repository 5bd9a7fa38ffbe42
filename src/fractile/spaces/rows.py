"""A table's rows as observations: by the columns' names, and with categories by their labels."""

import unicodedata
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fractile.errors import FractileError, printable, suggestion
from fractile.spaces.numerals import MISSING, number_in
from fractile.spaces.observations import Leaf

FLAG_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}
MISSING_LABEL = ""  # The category of an empty cell.


def folded(name: object) -> str:
    """A column's name, normalised for case, spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def label_of(value: Any) -> str:
    """3, 3.0 and "3" are one category, and so are an accent's composed and combining forms."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value % 1 == 0:
        return str(int(value))
    return unicodedata.normalize("NFC", str(value)).strip()


def column_leaf(name: str, kind: str, labels: tuple[str, ...] = (), optional: bool = False) -> Leaf:
    if kind == "category":
        return Leaf((name,), kind, (), "int32", (len(labels),), (0,), "int64", labels=labels)
    if kind == "flag" and not optional:
        return Leaf((name,), kind, (), "int8", declared="bool")
    return Leaf((name,), kind, (), "float32", declared="float32", optional=optional)


def coded_rows(leaves: Sequence[Leaf], rows: Any) -> dict[Any, np.ndarray]:
    """From a row, a list of rows, or a table of any library. Further columns are ignored."""
    if isinstance(rows, list) and rows and (hasattr(rows[0], "keys") or hasattr(rows[0], "_asdict")):
        each = [coded_rows(leaves, row) for row in rows]
        return {name: np.array([own[name] for own in each]) for name in each[0]}
    rows, keys = by_name(rows, *(leaf.path[0] for leaf in leaves[:3]))
    return {leaf.path[0]: coded(leaf, rows[key_for(leaf, keys, "the row")]) for leaf in leaves}


def by_name(rows: Any, *examples: object) -> tuple[Any, dict[str, Any]]:
    """A row or a table that a column's key indexes, and its keys by their folded names."""
    rows = rows._asdict() if hasattr(rows, "_asdict") else rows
    names = getattr(getattr(rows, "schema", None), "names", None) if not hasattr(rows, "keys") else None
    names = names() if callable(names) else names  # Arrow has a list, and Polars a method.
    if names is None and not hasattr(rows, "keys"):
        example = ", ".join(f"{name!r}: ..." for name in examples)
        raise FractileError(f"This policy reads columns by name. Give a row such as {{{example}}}, or a DataFrame.")
    return rows, {folded(name): name for name in (rows.keys() if names is None else names)}


def key_for(leaf: Leaf, keys: Mapping[str, Any], where: str) -> Any:
    """`keys` are by their folded names."""
    if len(leaf.path) != 1 or leaf.shape:
        raise FractileError(
            f"A table has one value in each column, and {leaf.name} has no such form. Give the environment a Dict "
            "observation with a key for each column, or leave the environment out."
        )
    if (key := keys.get(folded(leaf.path[0]))) is None:
        has = ", ".join(printable(str(own), 30) for own in list(keys.values())[:12])
        raise FractileError(f"The column {leaf.path[0]!r} is needed, and {where} has none such. It has: {has}.")
    return key


def coded(leaf: Leaf, values: Any) -> np.ndarray:
    """One column's values, as the numbers that the leaf holds."""
    array, name = np.asarray(values), leaf.path[0]
    if not leaf.labels and array.dtype.kind in "biuf":
        fits = np.isin(array, (0, 1)) if leaf.kind == "flag" else np.isfinite(array)
        if (fits | (leaf.optional & np.isnan(array))).all():
            return array
    flat = (array if array.dtype.kind != "U" else np.asarray(values, object)).ravel().tolist()  # NaN stays a float.
    number = partial(_place, name, _places(leaf.labels)) if leaf.labels else partial(_number, leaf)
    try:
        known = {value: number(value) for value in dict.fromkeys(flat)}
    except TypeError:
        raise FractileError(f"The column {name!r} must have one plain value in each row.") from None
    return np.array([known[value] for value in flat], float).reshape(array.shape)


def is_known(leaf: Leaf, labels: Sequence[str]) -> np.ndarray:
    places = _places(leaf.labels)
    return np.array([label_of(label) in places for label in labels])


def _places(labels: Sequence[str]) -> dict[str, int]:
    """Each label's index, also under the forms that pandas reads it as: 7 for 007, and missing for NA."""
    places = {label_of(label): place for place, label in enumerate(labels)}
    aliases: dict[str, list[int]] = {}
    for label, place in places.items():
        if label.isdecimal() or label.lower() in MISSING - {"-", "?"}:
            aliases.setdefault(str(int(label)) if label.isdecimal() else MISSING_LABEL, []).append(place)
    return {alias: own[0] for alias, own in aliases.items() if len(own) == 1} | places


def is_null(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value).lower() in ("nan", "<na>", "nat"))


def _place(name: object, places: dict[str, int], value: Any) -> float:
    label = MISSING_LABEL if is_null(value) else label_of(value)
    if label in places:
        return places[label]
    if label == MISSING_LABEL:
        raise _never_missing(name)
    advice = suggestion(label, filter(None, places)) or "Train on logs that have it."
    raise FractileError(f"The column {name!r} has {printable(label)!r}, which the policy never saw. {advice}")


def _number(leaf: Leaf, value: Any) -> float:
    name, label = leaf.path[0], label_of(value).lower()
    if is_null(value) or label in MISSING:
        if leaf.optional:
            return np.nan
        raise _never_missing(name)
    try:
        number = (FLAG_WORDS | {"1": 1, "0": 0})[label] if leaf.kind == "flag" else number_in(label)
    except (KeyError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        wanted = "true or false" if leaf.kind == "flag" else "a finite number"
        raise FractileError(f"The column {name!r} has {printable(label)!r}, and must have {wanted}.")
    return number


def _never_missing(name: object) -> FractileError:
    return FractileError(f"A value of the column {name!r} is missing, and none was in the policy's logs. Fill it in.")
