"""How workers tell their progress: a small file for each running cell, in the storage that they share anyway."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fractile.errors import FractileError

_SECONDS_BETWEEN_POSTS = 1


@dataclass(frozen=True)
class ProgressFiles:
    """A hidden folder beside the cells' own, which lasts as long as the sweep."""

    path: Path

    @property
    def out(self) -> Path:
        return self.path.parent

    def steps(self) -> dict[str, int]:
        """By the cell's name. One that is being written just now is left out."""
        steps = {}
        for file in self.path.glob("*"):
            with contextlib.suppress(OSError, ValueError):
                steps[file.name] = int(file.read_text())
        return steps

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)


class ProgressFile:
    """One cell's file. It stands in for a progress bar."""

    def __init__(self, progress_files: ProgressFiles, name: str) -> None:
        self._file, self._posted = progress_files.path / name, -float("inf")

    def update(self, step: int, steps: int | None, score: str) -> None:
        if time.monotonic() - self._posted > _SECONDS_BETWEEN_POSTS:
            self._posted = time.monotonic()
            with contextlib.suppress(OSError):  # No run should fail for its progress bar.
                self._file.write_text(str(step))

    def note(self, message: str) -> None:
        pass


@contextlib.contextmanager
def new_progress_files(out: Path) -> Iterator[ProgressFiles]:
    if (out / "run.json").exists():
        raise FractileError(f"{out} is a run. A sweep needs a folder to hold its runs, so choose another for --out.")
    try:
        is_new = not out.exists()
        out.mkdir(parents=True, exist_ok=True)
        hidden = tempfile.TemporaryDirectory(prefix=".progress-", dir=out.resolve(), ignore_cleanup_errors=True)
        Path(hidden.name).chmod(out.stat().st_mode)  # A cluster's workers may be another user.
    except OSError as error:
        raise FractileError(f"Cannot write to {out}: {error.strerror}. Choose another folder for --out.") from None
    try:
        yield ProgressFiles(Path(hidden.name))
    finally:
        hidden.cleanup()
        if is_new and not any(out.iterdir()):
            out.rmdir()
