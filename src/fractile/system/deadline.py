"""An allowance of wall time."""

import math
import time
from dataclasses import dataclass, field


def now() -> float:
    return time.perf_counter()


@dataclass(frozen=True)
class Deadline:
    """So many seconds from `began`. By default there is no limit, and nothing then depends on the clock."""

    seconds: float = math.inf
    began: float = field(default_factory=lambda: now())

    def elapsed(self) -> float:
        return now() - self.began

    def left(self) -> float:
        return self.seconds - self.elapsed()

    def used(self) -> float:
        """The share that has passed. It goes on past 1."""
        return self.elapsed() / max(self.seconds, 1e-9)

    def part(self, share: float) -> "Deadline":
        """That share of the time that is left, from now."""
        return Deadline(share * self.left())
