"""The errors and warnings that users see."""

import contextlib
import contextvars
import difflib
import os
import re
import shlex
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

Location = str | os.PathLike[str]


class FractileError(Exception):
    """A mistake or a fault that the user can put right. The message names the cause and the remedy."""


class LimitsNotMet(FractileError):
    """No policy met its limits on fresh episodes. `policy` is the nearest, and `run` is what `train` would give."""

    def __init__(self, message: str, policy: Any = None, run: Any = None) -> None:
        super().__init__(message)
        self.policy, self.run = policy, run


class FractileWarning(UserWarning):
    """Something that the user should know, though the work goes on."""


_SILENT = contextvars.ContextVar("silent", default=False)


def warn(message: str, stacklevel: int = 1) -> None:
    if not _SILENT.get():
        warnings.warn(message, FractileWarning, stacklevel=stacklevel + 1)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """Silences `warn` in this thread. Python's own filters are shared by all threads."""
    before = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(before)


def quoted(word: str) -> str:
    """As the user's shell needs it, in advice to paste. Windows' cmd has no single quotes."""
    word = printable(word, 1_000)
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest right name, or all of them when they are few."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    abbreviated = [candidate for candidate in by_lowercase if _initials(candidate) == name.lower().lstrip("-")]
    if nearest := abbreviated or difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.65):
        return f"Did you mean {printable(by_lowercase[nearest[0]])}?"
    return f"Choose from: {', '.join(map(printable, by_lowercase.values()))}." if 0 < len(by_lowercase) <= 12 else ""


def _initials(name: str) -> str:
    """As lr for learning_rate."""
    return "".join(word[0] for word in re.findall(r"[^\W_]+", name))


def printable(name: str, limit: int = 80) -> str:
    """A name as one short line that fonts, XML and terminals can take."""
    line = "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in name)
    return line if len(line) <= limit else line[: limit - 1] + "…"


def users_path(location: object, role: str) -> Path:
    if not isinstance(location, str | os.PathLike) or "\0" in str(location):
        raise FractileError(f"{role} must be a path, not {location!r}.")
    return Path(os.path.expanduser(location))  # noqa: PTH111  # Path's own method raises on a name such as ~draft.


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise FractileError(
            f'{purpose} needs the package {error.name}. In a clone of fractile, run: pip install ".[{extra}]"'
        ) from error


def import_users_module(name: str) -> ModuleType:
    """Imports a module that the user named, from the current folder too. Its own bugs keep their traceback."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    invalidate_caches()  # The file may be newer than this process, as in a notebook.
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise FractileError(f"{name!r} is not a module's name. For the file my_module.py, write my_module:...")
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise FractileError(f"There is no module {name}. Run from the folder that holds {name}.py.") from None
