"""What a user sees while a run trains, on standard error."""

import time
from datetime import timedelta

import rich.progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Shows nothing."""

    def note(self, message: str) -> None:
        pass

    def update(self, step: int, steps: int, score: str) -> None:
        pass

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

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def update(self, step: int, steps: int, score: str) -> None:
        if self._task is None:
            self._task = self._bar.add_task("", total=steps, completed=step)
            if self._live:
                self._bar.start()
        self._bar.update(self._task, completed=step)
        parts = [f"{step:,}/{steps:,} steps"]
        if rate := self._bar.tasks[0].speed:
            parts += [f"{rate:,.0f}/s", f"{timedelta(seconds=round(max(steps - step, 0) / rate))} left"]
        text = "  ".join(parts + [score] * bool(score))
        if self._live:
            self._bar.update(self._task, description=text, refresh=True)
        elif step >= steps or time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            self.note(text)

    def close(self) -> None:
        if self._live and self._task is not None:
            self._bar.stop()
