"""From a sweep file to its cells, each with the name of its folder."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fractile.config.settings.fields import default_of
from fractile.config.settings.files import read_toml
from fractile.config.settings.flat import FIELDS, cleaned, setting_name
from fractile.errors import FractileError
from fractile.seeds import derived_seed

MAX_CELLS = 10_000
_MAX_NAME = 120


@dataclass(frozen=True)
class Cell:
    name: str
    settings: dict[str, Any]


def read_grid(path: Path) -> list[Cell]:
    """The seed varies fastest, and otherwise the file's last axis."""
    table = read_toml(path)
    try:
        return _cells(table)
    except FractileError as error:
        raise FractileError(f"{path}: {error}") from None


def _cells(table: dict[str, Any]) -> list[Cell]:
    axes = {spelling: values for spelling, values in table.items() if _is_axis(setting_name(spelling), values)}
    if empty := [spelling for spelling, values in axes.items() if not values]:
        raise FractileError(f"{empty[0]} is an empty list, so the grid has no cell. Give it a value, or drop it.")
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise FractileError(f"The grid has {count:,} cells, and the limit is {MAX_CELLS:,}. Split it into several.")
    first = cleaned(table | {spelling: values[0] for spelling, values in axes.items()})
    if not first.get("env") and not first.get("dataset"):
        raise FractileError('A sweep needs an environment or a dataset. Add a line such as env = "CartPole-v1".')
    axes = {setting_name(spelling): _distinct(setting_name(spelling), values) for spelling, values in axes.items()}
    varied = sorted(axes, key=lambda name: name == "seed")
    grid = [first | dict(zip(varied, values)) for values in itertools.product(*(axes[name] for name in varied))]
    return [Cell(name, settings) for name, settings in zip(_names(grid, set(axes)), grid)]


def _is_axis(name: str, value: Any) -> bool:
    takes_list = isinstance(default_of(FIELDS[name]), tuple)
    return isinstance(value, list) and (not takes_list or any(isinstance(item, list) for item in value))


def _distinct(name: str, given: list[Any]) -> list[Any]:
    values = [cleaned({name: value})[name] for value in given]
    if repeated := [text for text, count in Counter(map(repr, values)).items() if count > 1]:
        raise FractileError(f"{name} lists {repeated[0]} more than once. Keep one.")
    return values


def _names(grid: list[dict[str, Any]], axes: set[str]) -> list[str]:
    """A name depends on neither the file's order nor the other values of an axis, so a grid can grow."""
    others = sorted(axes - {"env", "agent", "seed"})
    exact = [
        [
            cell.get("env", ""),
            cell.get("agent", ""),
            *({name: cell[name]} for name in others),
            f"seed{cell.get('seed', 0)}",
        ]
        for cell in grid
    ]
    names = [
        re.sub(r"[^A-Za-z0-9_.=-]+", "-", "-".join(filter(None, map(_word, parts)))).lstrip("-.") for parts in exact
    ]
    counts = Counter(name.lower() for name in names)  # Some file systems ignore case.
    return [
        name if counts[name.lower()] == 1 and len(name) <= _MAX_NAME else f"{name[:_MAX_NAME]}-{_digest(parts)}"
        for name, parts in zip(names, exact)
    ]


def _word(part: Any) -> str:
    match part:
        case tuple() | list():
            return "x".join(map(_word, part)) or "none"
        case dict():
            return "-".join(f"{key}={_word(value)}" for key, value in sorted(part.items())) or "none"
    return str(part).lower() if isinstance(part, bool) else str(part)


def _digest(parts: list[Any]) -> str:
    return "".join(f"{derived_seed(half, parts):08x}" for half in range(2))
