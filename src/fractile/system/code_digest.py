"""A checksum of the code that JAX would trace, so that what was compiled from other code is never run."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_LIBRARIES = "numpy", "jax", "jaxlib", "equinox", "optax", "pgx"
_PACKAGES = "agents", "config.building", "envs", "kernels", "maths", "networks", "replay", "spaces", "training.loops"
_TRACED = tuple(f"fractile.{package}." for package in _PACKAGES)
# Read now, since the files may be edited while a program runs.
_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def code_digest() -> str:
    """Covers the source, the libraries' versions, and functions or constants that were patched or reloaded."""
    digest = _SOURCE.copy()
    digest.update(repr([getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES]).encode())
    for name in sorted(name for name in list(sys.modules) if name.startswith(_TRACED)):
        digest.update(repr(list(_definitions(vars(sys.modules[name]), name))).encode())
    return digest.hexdigest()


def _definitions(members: Mapping[str, Any], module: str) -> Iterator[tuple[str, Any]]:
    for name, member in list(members.items()):
        if isinstance(member, type) and member.__module__ == module:
            yield from _definitions(vars(member), "")
        elif type(member) in (bool, int, float):
            yield name, member
        elif isinstance(function := _unwrapped(member), FunctionType):
            yield name, _plain([function.__code__, *(cell.cell_contents for cell in function.__closure__ or ())])
        else:
            yield name, type(member).__name__


def _plain(values: Iterable[Any]) -> list[Any]:
    """The code and the constants among them, which read the same in every process."""
    kept = (own for own in values if type(own) in (bool, int, float, str, CodeType))
    return [(own.co_code, own.co_names, _plain(own.co_consts)) if isinstance(own, CodeType) else own for own in kept]


def _unwrapped(member: Any) -> Any:
    """Equinox wraps each method of a module, and `functools.partial` keeps its function as `func`."""
    return getattr(member, "method", getattr(member, "func", member)) if callable(member) else member
