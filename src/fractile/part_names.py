"""What a run records of the user's parts. It is enough to ask for them again and to tell them apart, and never run."""

import inspect
from collections.abc import Mapping
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType

from fractile.seeds import derived_seed

_MAX_DEPTH = 16  # Optax keeps an optimiser's numbers in closures within closures.


def name_of(part: object) -> str:
    return name_of(part.func) if isinstance(part, partial) else getattr(part, "__name__", type(part).__name__)


def part_names(parts: Mapping[str, object]) -> dict[str, str]:
    """An Optax optimiser has no name of its own. The arrays of its state are checked when the run resumes."""
    return {role: "your own" if role.endswith("optimizer") else name_of(part) for role, part in parts.items()}


def part_descriptions(parts: Mapping[str, object]) -> dict[str, str]:
    """Such as "Crossing(weight=0.1) #3fa2b1". The checksum is of its code and all its numbers, but not its weights."""
    descriptions = {}
    for role, name in part_names(parts).items():
        part = parts[role]
        fields = (
            part.keywords
            if isinstance(part, partial)
            else {}
            if inspect.isclass(part)
            else getattr(part, "__dict__", {})
        )
        shown = ", ".join(f"{key}={value!r}" for key, value in fields.items() if _is_plain(value) and key[0] != "_")
        descriptions[role] = f"{name}{f'({shown})' if shown else ''} #{derived_seed(_traits(part, set())) >> 8:06x}"
    return descriptions


def without_checksum(description: str) -> str:
    return description.rsplit(" #", 1)[0]


def _is_plain(value: object) -> bool:
    return isinstance(value, Number | str)


def _traits(part: object, seen: set[int], depth: int = _MAX_DEPTH) -> object:
    """Nested lists of plain values, which are the same in every process."""
    if _is_plain(part) or part is None:
        return repr(part)
    if hasattr(part, "shape") and hasattr(part, "dtype") and not inspect.isclass(part) and not inspect.ismodule(part):
        return part.shape or str(part)
    if inspect.isclass(part) or isinstance(part, ModuleType) or id(part) in seen or not depth:
        return name_of(part)
    children: list[object]
    if isinstance(part, CodeType):
        children = [part.co_code.hex(), *part.co_names, *part.co_consts]
    elif isinstance(part, FunctionType):
        found = inspect.getclosurevars(part)
        constants = [value for _, value in sorted(found.globals.items()) if _is_plain(value)]
        children = [part.__code__, part.__defaults__, part.__kwdefaults__, *found.nonlocals.values(), *constants]
    elif isinstance(part, MethodType | partial):
        children = (
            [part.func, part.args, part.keywords] if isinstance(part, partial) else [part.__func__, part.__self__]
        )
    elif isinstance(part, tuple | list):
        children = list(part)
    else:
        children = [
            item
            for pair in (part if isinstance(part, dict) else getattr(part, "__dict__", {})).items()
            for item in pair
        ]
    seen.add(id(part))
    return [name_of(part), *(_traits(child, seen, depth - 1) for child in children)]
