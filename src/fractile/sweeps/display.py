"""One display for a whole sweep, on standard error."""

import time
from collections import Counter
from collections.abc import Mapping

import rich.progress
from rich.console import Console

from fractile.sweeps.status import Status

_SECONDS_BETWEEN_LINES = 10
_MAX_BARS = 16


class Display:
    """In a terminal, a bar for the sweep and one for each running cell. In a file it is a line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}", markup=False)
        self._bars = rich.progress.Progress(
            *columns, console=self._console, auto_refresh=False, redirect_stdout=False, transient=True
        )
        self._whole = self._bars.add_task("")
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._printed = time.monotonic()

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def update(self, statuses: Mapping[str, Status], posted: Mapping[str, int]) -> None:
        """`posted` holds the step counts of the cells under way."""
        states = Counter(status.state for status in statuses.values())
        live = [status for status in statuses.values() if status.state not in ("failed", "refused")]
        done, failed = states["finished"] + states["skipped"], len(statuses) - len(live)
        step = sum(min(status.step, status.steps or status.step) for status in live)
        steps = sum(status.steps for status in live) * all(status.steps for status in live)
        text = f"{done:,} of {len(statuses):,} cells finished"
        text += f"{f', {failed:,} failed' if failed else ''}  {_out_of(step, steps)} steps"
        if self._console.is_terminal:
            self._bars.update(
                self._whole, completed=step if steps else done, total=steps or len(live), description=text
            )
            self._update_cells([status for status in live if status.state == "waiting"], posted)
            self._bars.start()
            self._bars.refresh()
        elif time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            self.note(text)

    def close(self) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def _update_cells(self, unfinished: list[Status], posted: Mapping[str, int]) -> None:
        running = [status for status in unfinished if status.name in posted or status.name in self._tasks][:_MAX_BARS]
        for name in self._tasks.keys() - {status.name for status in running}:
            self._bars.remove_task(self._tasks.pop(name))
        for status in running:
            if status.name not in self._tasks:
                self._tasks[status.name] = self._bars.add_task("", total=status.steps or None)
            text = f"{status.name}  {_out_of(status.step, status.steps)}"
            self._bars.update(self._tasks[status.name], completed=status.step, description=text)


def _out_of(step: int, steps: int) -> str:
    return f"{step:,}/{steps:,}" if steps else f"{step:,}"
