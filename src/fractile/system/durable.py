"""Writes that survive a power cut."""

import contextlib
import os
import sys
from pathlib import Path
from typing import BinaryIO


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        sync_file(file)


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # There, fsync stops at the disk's own cache.
        import fcntl

        with contextlib.suppress(OSError):  # A network's file system may lack it.
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    """Makes the folder's list of files survive a power cut. Windows cannot open a folder, and needs no such call."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
