"""Checks the name of the file that a command will write."""

import os
from pathlib import Path

from fractile.errors import FractileError, Location, users_path
from fractile.system.outputs import writing


def checked_output(out: Location, suffixes: tuple[str, ...], read: Location | None = None) -> Path:
    """No file of a run has such a suffix, so none can be overwritten. Nor can `read`, another input."""
    path = users_path(out, "--out")
    with writing(path):
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise FractileError(f"--out must name a file that ends in {suffixes[0]}, and {path} does not.")
        if read and path.resolve() == users_path(read, "--baseline").resolve():
            raise FractileError(f"--out would overwrite {read}. Choose another name.")
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise FractileError(f"Cannot write {path}: {existing} is not a folder that you can write to.")
    return path
