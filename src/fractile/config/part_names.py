"""What a run records of the user's parts. It is enough to ask for them again and to tell them apart, and never run."""

import contextlib
import inspect
import sys
import tokenize
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Number
from types import FunctionType, MethodType
from typing import Any

from fractile.errors import FractileError, warn
from fractile.seeds import derived_seed

_MAX_DEPTH = 16  # Optax keeps an optimiser's numbers in closures within closures.
_LIBRARIES = sys.stdlib_module_names | {"fractile", "jax", "jaxlib", "equinox", "optax", "numpy", "scipy"}


def name_of(part: object) -> str:
    return name_of(part.func) if isinstance(part, partial) else getattr(part, "__name__", type(part).__name__)


def part_names(parts: Mapping[str, object]) -> dict[str, str]:
    """An Optax optimiser has no name of its own. The arrays of its state are checked when the run resumes."""
    return {role: "your own" if role.endswith("optimizer") else name_of(part) for role, part in parts.items()}


def part_descriptions(parts: Mapping[str, object]) -> dict[str, str]:
    """Such as "Crossing(weight=0.1) #3fa2b1". The checksum is of its source, fields and array shapes."""
    descriptions = {}
    for role, name in part_names(parts).items():
        part = parts[role]
        fields = part.keywords if isinstance(part, partial) else _fields(part)
        shown = ", ".join(f"{key}={value!r}" for key, value in fields.items() if _is_plain(value) and key[0] != "_")
        descriptions[role] = f"{name}{f'({shown})' if shown else ''} #{derived_seed(_traits(part, {})) >> 8:06x}"
    return descriptions


def without_checksum(description: str) -> str:
    return description.rsplit(" #", 1)[0]


def name_in(description: str) -> str:
    return without_checksum(description).partition("(")[0]


def check_same_parts(
    where: str,
    stored: Mapping[str, str],
    descriptions: Mapping[str, str],
    parts: Mapping[str, object],
    roles: Sequence[str] | None,
) -> None:
    """Refuses another name than the `stored` one, and warns of another description. None: in every role."""
    names, described = part_names(parts), part_descriptions(parts)
    for role in sorted({*stored, *names}) if roles is None else roles:
        if stored.get(role) != names.get(role):
            raise FractileError(
                f"{where} was trained with {role} = {stored.get(role, 'the built-in one')}, and you gave "
                f"{names.get(role, 'no such part')}. Give the same fractile.Agent again, as agent=... in "
                "Python or as --agent module:name."
            )
        before, now = (without_checksum(side.get(role, "")) for side in (descriptions, described))
        if before and before != now:
            warn(f"{where} was trained with {role} = {before}, and it is now {now}.")


def _is_plain(value: object) -> bool:
    return isinstance(value, Number | str)


def _traits(part: Any, seen: dict[int, object], depth: int = _MAX_DEPTH, in_module: bool = False) -> object:
    """Nested lists of plain values, which are the same in every process."""
    if _is_plain(part) or part is None:
        return repr(part)
    if inspect.ismodule(part) or (inspect.isclass(part) and _is_library(part)) or id(part) in seen or not depth:
        return name_of(part)
    if hasattr(part, "shape") and hasattr(part, "tolist") and not inspect.isclass(part):
        is_weights = (in_module and part.shape) or "key" in str(part.dtype)  # Those differ from seed to seed.
        return part.shape if is_weights else zlib.crc32(part.tobytes())
    seen[id(part)] = part
    in_module = in_module or any(kind.__module__.startswith("equinox") for kind in type(part).__mro__)
    return [name_of(part), *(_traits(child, seen, depth - 1, in_module) for child in _children(part))]


def _children(part: Any) -> Iterable[object]:
    if isinstance(part, FunctionType):
        used = inspect.getclosurevars(part)
        constants = [own for own in used.globals.values() if _is_plain(own) or isinstance(own, FunctionType)]
        own_code = [] if _is_library(part) else [_source(part), *constants]
        return *own_code, part.__defaults__, part.__kwdefaults__, *used.nonlocals.values()
    if isinstance(part, partial):
        return part.func, part.args, part.keywords
    if isinstance(part, MethodType):
        return part.__func__, part.__self__
    if isinstance(part, tuple | list):
        return part
    if inspect.isclass(part):
        names = [name for name in vars(part) if name in ("__init__", "__call__") or not name.startswith(("__", "_abc"))]
        return *part.__bases__, *((name, getattr(part, name, None)) for name in names)
    fields = part if isinstance(part, dict) else _fields(part)
    return type(part), *(item for item in fields.items() if "seed" not in str(item[0]))


def _fields(part: object) -> dict[str, Any]:
    return {} if inspect.isclass(part) else getattr(part, "__dict__", {})


def _source(function: FunctionType) -> str:
    with contextlib.suppress(OSError, SyntaxError, tokenize.TokenError):  # Generated code has no source to read.
        return inspect.getsource(function)
    return ""


def _is_library(part: object) -> bool:
    return str(getattr(part, "__module__", "")).partition(".")[0] in _LIBRARIES
