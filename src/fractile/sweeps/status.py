"""What a worker says of a cell."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Needs:
    """What it takes to train a cell, as one worker found it."""

    memory_bytes: int = 0
    available_bytes: int = 0
    compiled: bool = False  # Its whole loop is a JAX function, so its seeds can be vectorised.
    on_gpu: bool = False


@dataclass(frozen=True)
class Status:
    """A cell is "skipped" if it was finished before this sweep began, and "refused" if it holds a mistake."""

    name: str
    state: Literal["waiting", "finished", "skipped", "refused", "failed"]
    step: int = 0
    steps: int = 0  # 0 while the scores or the clock have yet to decide.
    score: float | None = None  # Of its last evaluation.
    objective: float | None = None  # Likewise, in a run with an episode_risk.
    error: str = ""
    traceback: str = ""
    warnings: tuple[str, ...] = ()
    needs: Needs = Needs()
