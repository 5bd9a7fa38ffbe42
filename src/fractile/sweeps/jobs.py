"""What is sent to a worker, and the contract of whatever has workers."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fractile.sweeps.grid import Cell
from fractile.sweeps.progress_files import ProgressFiles
from fractile.sweeps.status import Status

TICK_SECONDS = 0.5
_LEASE_SECONDS = 150  # An NFS server keeps a dead node's lock until its lease ends, by default after 90 seconds.


@dataclass(frozen=True)
class Job:
    """Cells that differ only in their seed."""

    action: Literal["check", "train"]
    cells: list[Cell]
    progress_files: ProgressFiles
    memory_bytes: int = 0
    on_gpu: bool = False  # That memory is a GPU's, and not the host's.
    retries: int = 0  # Times that its worker has died.

    def run(self) -> list[Status]:
        if not self.progress_files.path.is_dir():
            return self.failed(
                f"A worker cannot see {self.progress_files.out}. "
                "Put --out on storage that every node has at the same path.",
                "refused" if self.action == "check" else "failed",
            )
        from fractile.sweeps import cells  # It imports JAX, which sizes its threads by the cores that it has by now.

        if self.action == "check":
            return cells.check(self.cells, self.progress_files)
        return cells.train(self.cells, self.progress_files, _LEASE_SECONDS if self.retries else 0)

    def failed(self, error: str, state: Literal["failed", "refused"] = "failed") -> list[Status]:
        return [Status(cell.name, state, error=error) for cell in self.cells]


class Workers(abc.ABC):
    @abc.abstractmethod
    def run(self, jobs: list[Job], available_bytes: int = 0) -> Iterator[list[Status]]:
        """Gives each job's statuses as it ends, and an empty list every `TICK_SECONDS` in which none does.

        `available_bytes` is the memory that a worker found on its machine, or 0 if that is not known yet.
        """

    @abc.abstractmethod
    def close(self) -> None:
        """Tells the jobs under way to stop, and waits until they have saved."""
