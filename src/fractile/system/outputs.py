"""Writing a file that a user asked for, such as a report or an exported policy."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fractile.errors import FractileError
from fractile.system.durable import sync_file


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An earlier file stays until the new one is whole, and a link is replaced, not followed."""
    partial = path.with_name(f".fractile-{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                sync_file(file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FractileError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
