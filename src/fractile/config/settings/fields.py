"""How a setting is declared, and how a value from a flag, a file or Python is checked against it."""

import dataclasses
import math
import numbers
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from fractile.errors import FractileError, suggestion

MAX_STEPS = 1_000_000_000  # Counters are 32 bits wide, and a step can take two slots of the replay.
MAX_LAYERS = 32
MAX_NESTING = 32


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and which values it takes. Its type is that of its default."""

    help: str
    low: float = 0
    high: float = math.inf
    positive: bool = False
    choices: tuple[str, ...] = ()
    affects_learning: bool = True
    texts: bool = False  # A list of texts, where other lists hold widths.


class TypedFloat(float):
    """A number from a file, which remembers how it was typed."""

    def __init__(self, text: str) -> None:
        self.text = text


def setting(default: Any, help: str, *limits: float, **rule: Any) -> Any:
    """Declares a field. The default is what a stored run that predates the setting gets, so it never changes."""
    metadata = {"rule": Rule(help, *limits, **rule)}  # type: ignore[arg-type]
    return dataclasses.field(default_factory=lambda: type(default)(default), metadata=metadata)


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory()  # type: ignore[misc, operator]


def checked(name: str, value: Any, field: dataclasses.Field[Any]) -> Any:
    """The value in the setting's own type."""
    rule: Rule = field.metadata["rule"]
    kind = type(default_of(field))
    if kind is bool:
        return _boolean(name, value)
    if kind in (int, float):
        return checked_number(name, value, kind, rule)
    if kind is tuple:
        return _texts(name, value) if rule.texts else _widths(name, value, rule)
    if kind is dict:
        return _table(name, value)
    return _text(name, value, rule)


def checked_number(name: str, value: Any, kind: type, rule: Rule) -> Any:
    text = value.text if isinstance(value, TypedFloat) else value.strip() if isinstance(value, str) else ""
    if kind is int and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise FractileError(
            f"{name} = {text} is ambiguous: the point could be a decimal mark or separate thousands. "
            f"Write {float(text):g} or {text.replace('.', '')}."
        )
    try:
        if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
            raise ValueError
        number = float(value)
    except (ValueError, OverflowError):
        problem = f"{name} must be a number, such as 1000, 0.5 or 1e6, not {value!r}."
        raise FractileError(f"{problem} {separator_advice(text)}".strip()) from None
    if number == rule.high == math.inf and rule.low == -math.inf:  # A threshold that is never reached.
        return number
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise FractileError(f"{name} must be a {'whole' if kind is int else 'finite'} number, not {value}.")
    if not rule.low <= number <= rule.high or (rule.positive and number == 0):
        lowest = "above 0" if rule.positive else f"at least {rule.low:,}"
        highest = f" and at most {rule.high:,}" if rule.high < math.inf else ""
        raise FractileError(f"{name} must be {lowest}{highest}, not {value}.")
    return kind(number)


def separator_advice(text: str) -> str:
    """For text that is a number but for its separators."""
    if re.fullmatch(r"[+-]?\d[\d.]*,[\d.,]*\d(e[+-]?\d+)?", text, re.IGNORECASE):
        return f"{text} has a comma. Write a decimal point, as in 0.001, and thousands with no separator."
    if re.fullmatch(r"[+-]?\d{1,3}([. '\u00a0\u202f]\d{3})+", text):
        return f"{text} has its thousands separated. Write {re.sub(r'[^0-9-]', '', text)}."
    return ""


def _boolean(name: str, value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "false", "1", "0"):
        raise FractileError(f"{name} must be true or false, not {value!r}.")
    return word in ("true", "1")


def _text(name: str, value: Any, rule: Rule) -> str:
    if not isinstance(value, str | os.PathLike):
        advice = " To try each in turn, use `fractile sweep`." if isinstance(value, list) else ""
        advice = f" Give a part of your own as agent=fractile.Agent({name}=...)." if callable(value) else advice
        raise FractileError(f"{name} must be text, not {value!r}.{advice}")
    text = str(value)
    if rule.choices:
        text = text.strip().lower().replace("-", "_")
        if text not in rule.choices:
            raise FractileError(f"{name} cannot be {value!r}. {suggestion(text, rule.choices)}")
    return text


def _widths(name: str, value: Any, rule: Rule) -> tuple[int, ...]:
    value = _plain(value)
    if isinstance(value, str):
        value = value.strip("[]() ").replace(",", " ").split()
    widths = value if isinstance(value, list | tuple) else [value]
    if len(widths) > MAX_LAYERS:
        raise FractileError(f"{name} has {len(widths)} layers, and the limit is {MAX_LAYERS}.")
    return tuple(checked_number(f"Each width in {name}", width, int, rule) for width in widths)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    """One text may hold several, with commas between."""
    items = value.strip("[] ").split(",") if isinstance(value, str) else _plain(value)
    if not isinstance(items, list | tuple) or not all(isinstance(item, str | int) for item in items):
        raise FractileError(f'{name} must be a list of names, such as ["first", "second"], not {value!r}.')
    return tuple(filter(None, (item.strip(" \"'") if isinstance(value, str) else str(item) for item in items)))


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise FractileError(f"{name} must be a table of names and values, not {value!r}.")
    return _storable(name, value, depth=0)


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and paths as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value) if isinstance(value, os.PathLike) else value


def _storable(name: str, value: Any, depth: int) -> Any:
    if isinstance(value, tuple) or getattr(value, "shape", None):  # As a list it would compare and index differently.
        raise FractileError(
            f"{name} holds {value!r}, which config.toml can store only as a list. Give a list, or pass a function "
            "that makes the environment."
        )
    value = _plain(value)
    if depth > MAX_NESTING:
        raise FractileError(f"{name} is nested more than {MAX_NESTING} deep.")
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(name, item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(name, item, depth + 1) for item in value]
    if isinstance(value, str | int | float):
        return float(value) if isinstance(value, float) else value
    raise FractileError(
        f"{name} holds {value!r}, which config.toml cannot store. Use numbers, text, booleans, lists and tables, "
        "or pass a function that makes the environment."
    )


def typed_word(word: str) -> Any:
    """A value typed on the command line: a TOML value where it is one, and otherwise text."""
    try:
        return tomllib.loads(f"value = {word.lower() if word in ('True', 'False') else word}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return word
