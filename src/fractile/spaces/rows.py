"""A table's rows as observations: by the columns' names, and with categories by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fractile.errors import FractileError, printable, suggestion
from fractile.spaces.observations import Leaf

FLAG_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def folded(name: object) -> str:
    """A column's name, as far as it matters."""
    return " ".join(str(name).split()).casefold()


def label_of(value: Any) -> str:
    """3, 3.0 and "3" are one category."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float | np.floating) and value % 1 == 0 else str(value).strip()


def column_leaf(name: str, kind: str, labels: tuple[str, ...] = ()) -> Leaf:
    if kind == "category":
        return Leaf((name,), kind, (), "int32", (len(labels),), (0,), "int64", labels=labels)
    return (
        Leaf((name,), kind, (), "int8", declared="bool")
        if kind == "flag"
        else Leaf((name,), kind, (), "float32", declared="float32")
    )


def coded_rows(leaves: Sequence[Leaf], rows: Any) -> dict[Any, np.ndarray]:
    """From a row, a list of rows, or a table of any library. Further columns are ignored."""
    if isinstance(rows, list) and rows and (hasattr(rows[0], "keys") or hasattr(rows[0], "_asdict")):
        each = [coded_rows(leaves, row) for row in rows]
        return {name: np.array([own[name] for own in each]) for name in each[0]}
    rows = rows._asdict() if hasattr(rows, "_asdict") else rows
    names = getattr(getattr(rows, "schema", None), "names", None) if not hasattr(rows, "keys") else None
    names = names() if callable(names) else names  # Arrow has a list, and Polars a method.
    if names is None and not hasattr(rows, "keys"):
        example = ", ".join(f"{leaf.path[0]!r}: ..." for leaf in leaves[:3])
        raise FractileError(f"This policy reads columns by name. Give a row such as {{{example}}}, or a DataFrame.")
    keys = {folded(name): name for name in (rows.keys() if names is None else names)}
    return {leaf.path[0]: coded(leaf, rows[key_for(leaf, keys, "the row")]) for leaf in leaves}


def key_for(leaf: Leaf, keys: Mapping[str, Any], where: str) -> Any:
    """`keys` are by their folded names."""
    if len(leaf.path) != 1 or leaf.shape:
        raise FractileError(f"A table has one value in each column, and {leaf.name} has no such form.")
    if (key := keys.get(folded(leaf.path[0]))) is None:
        has = ", ".join(printable(str(own), 30) for own in list(keys.values())[:12])
        raise FractileError(f"The column {leaf.path[0]!r} is needed, and {where} has none such. It has: {has}.")
    return key


def coded(leaf: Leaf, values: Any) -> np.ndarray:
    """One column's values, as the numbers that the leaf holds."""
    array, name = np.asarray(values), leaf.path[0]
    is_plain = not leaf.labels and array.dtype.kind in "biuf"
    if is_plain and (np.isin(array, (0, 1)) if leaf.kind == "flag" else np.isfinite(array)).all():
        return array
    places, flat = {label: place for place, label in enumerate(leaf.labels)}, array.ravel().tolist()

    def number(value: Any) -> float:
        label = label_of(value)
        if label in places:
            return places[label]
        if value is None or label.lower() in ("", "nan", "<na>", "nat"):
            raise FractileError(f"A value of the column {name!r} is missing. Fill it in.")
        if leaf.labels:
            advice = suggestion(label, leaf.labels) or "Train on logs that have it."
            raise FractileError(f"The column {name!r} has {printable(label)!r}, which the policy never saw. {advice}")
        try:
            return (FLAG_WORDS | {"1": 1, "0": 0})[label.lower()] if leaf.kind == "flag" else float(label)
        except (KeyError, ValueError):
            wanted = "true or false" if leaf.kind == "flag" else "a number"
            raise FractileError(f"The column {name!r} has {printable(label)!r}, and must have {wanted}.") from None

    try:
        known = {value: number(value) for value in dict.fromkeys(flat)}
    except TypeError:
        raise FractileError(f"The column {name!r} must have one plain value in each row.") from None
    return np.array([known[value] for value in flat], float).reshape(array.shape)
