"""Writing a file that a user asked for, such as a report or an exported policy."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fractile.errors import FractileError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An earlier file stays until the new one is whole, and a link is replaced, not followed."""
    partial = path.with_name(f".fractile-{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FractileError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
