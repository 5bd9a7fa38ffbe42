"""What a user sees while a run trains, on standard error."""

import time
from collections import deque
from datetime import timedelta

import rich.progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 10
_UPDATES_IN_A_RATE = 100


class Progress:
    """Shows nothing."""

    def note(self, message: str) -> None:
        pass

    def update(self, step: int, steps: int | None, score: str) -> None:
        """`steps` is None until the run knows where it ends."""

    def close(self) -> None:
        pass


class ProgressBar(Progress):
    """A bar in a terminal or a notebook. In a file it is a line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}", markup=False)
        self._live = self._console.is_terminal or self._console.is_jupyter
        self._bar = rich.progress.Progress(*columns, console=self._console, auto_refresh=False, redirect_stdout=False)
        self._task: rich.progress.TaskID | None = None
        self._printed = -float("inf")
        self._recent: deque[tuple[int, float]] = deque(maxlen=_UPDATES_IN_A_RATE)

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def update(self, step: int, steps: int | None, score: str) -> None:
        if self._task is None:
            self._task = self._bar.add_task("", total=steps, completed=step)
            if self._live:
                self._bar.start()
        self._bar.update(self._task, total=steps, completed=step)
        parts = [f"{step:,}/{max(step, steps):,} steps" if steps else f"{step:,} steps"]
        if rate := self._rate(step):
            parts += [f"{rate:,.0f}/s"]
            parts += [f"{timedelta(seconds=round(max(steps - step, 0) / rate))} left"] if steps else []
        text = "  ".join(parts + [score] * bool(score))
        if self._live:
            self._bar.update(self._task, description=text, refresh=True)
        elif (steps and step >= steps) or time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            self.note(text)

    def _rate(self, step: int) -> float:
        """The bar's own estimate starts again whenever the total moves."""
        self._recent.append((step, time.monotonic()))
        (first, since), (_, now) = self._recent[0], self._recent[-1]
        return (step - first) / max(now - since, 1e-6)

    def close(self) -> None:
        if self._live and self._task is not None:
            self._bar.stop()
