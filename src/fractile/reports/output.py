"""The file that a command writes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fractile.errors import FractileError, users_path
from fractile.reports.records import Location


def checked_output(out: Location, suffixes: tuple[str, ...], read: Location | None = None) -> Path:
    """No file of a run has such a suffix, so none can be overwritten. Nor can `read`, another input."""
    path = users_path(out, "--out")
    with _writing(path):
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise FractileError(f"--out must name a file that ends in {suffixes[0]}, and {path} does not.")
        if read and path.resolve() == users_path(read, "--baseline").resolve():
            raise FractileError(f"--out would overwrite {read}. Choose another name.")
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise FractileError(f"Cannot write {path}: {existing} is not a folder that you can write to.")
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An earlier file stays until the new one is whole, and a link is replaced, not followed."""
    partial = path.with_name(f".fractile-{os.getpid()}.partial")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FractileError(f"Cannot write {path}: {error.strerror}.") from None
