"""What may cut the making of a forecaster short: a signal, or a run's minutes."""

from collections.abc import Callable
from typing import NamedTuple

from fractile.system.deadline import Deadline


class Pace(NamedTuple):
    pause: Callable[[], None] = lambda: None  # Called now and then. It may raise.
    deadline: Deadline = Deadline()

    def part(self, share: float) -> "Pace":
        """With that share of the time that is left."""
        return self._replace(deadline=self.deadline.part(share))
