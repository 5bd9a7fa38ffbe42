"""A whole sweep: every cell is checked, and then the unfinished ones are trained."""

import contextlib
import signal
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fractile.errors import FractileError, warn
from fractile.sweeps.cluster import Cluster
from fractile.sweeps.display import Display
from fractile.sweeps.grid import MAX_CELLS, Cell
from fractile.sweeps.jobs import Job, Workers
from fractile.sweeps.processes import Processes
from fractile.sweeps.progress_files import ProgressFiles, new_progress_files
from fractile.sweeps.status import Status
from fractile.system.cores import core_count

_MAX_NAMED_MISTAKES = 5


@dataclass(frozen=True)
class Options:
    """`fractile sweep --help` describes them. 0 processes stands for as many as there are cores for."""

    ray: str | None = None
    processes: int = 0
    cpus: int = 1
    gpus: float = 0
    vectorize: int = 1
    keep_going: bool = False


def sweep(cells: list[Cell], out: Path, options: Options) -> list[Status]:
    """Gives the cells' statuses, in their order. Ctrl-C and SIGTERM take effect once the running cells have saved."""
    with contextlib.ExitStack() as stack:
        progress_files = stack.enter_context(new_progress_files(out))
        workers = stack.enter_context(contextlib.closing(_workers(options)))
        display = stack.enter_context(contextlib.closing(Display()))
        stack.enter_context(_stopping_gently(display))
        groups, warned = _seed_groups(cells), set[str]()
        display.note(f"Checking {len(cells):,} cells.")
        checks = workers.run([Job("check", group, progress_files) for group in groups])
        found = {status.name: status for ended in checks for status in ended}
        statuses = {cell.name: found[cell.name] for cell in cells}
        if not options.keep_going:
            _refuse_mistakes(list(statuses.values()))
        _announce(
            [status for status in statuses.values() if status.state != "skipped" or status.warnings], display, warned
        )
        jobs = [job for group in groups for job in _training_jobs(group, statuses, progress_files, options.vectorize)]
        waiting = sum(len(job.cells) for job in jobs)
        display.note(f"Training {waiting:,} of them, in {out}" if waiting else "None is left to train.")
        for ended in workers.run(jobs, max(status.needs.available_bytes for status in statuses.values())):
            for status in ended:
                statuses[status.name] = status
                progress_files.remove(status.name)
            _announce(ended, display, warned)
            posted = progress_files.steps()
            for name in posted.keys() & statuses.keys():
                if statuses[name].state == "waiting":
                    statuses[name] = replace(statuses[name], step=posted[name])
            display.update(statuses, posted)
    return list(statuses.values())


def _workers(options: Options) -> Workers:
    if options.gpus and options.ray is None:
        raise FractileError(
            "--gpus is a request to Ray. Add --ray local, or drop it: cells then take the GPUs in turn."
        )
    if options.ray not in (None, "local"):
        return Cluster(options.ray, options.processes or MAX_CELLS, options.cpus, options.gpus)
    if options.cpus > (cores := core_count()):
        raise FractileError(f"--cpus is {options.cpus}, and this process may use {cores} cores. Lower it.")
    processes = options.processes or cores // options.cpus
    return (
        Cluster("local", processes, options.cpus, options.gpus) if options.ray else Processes(processes, options.cpus)
    )


@contextlib.contextmanager
def _stopping_gently(display: Display) -> Iterator[None]:
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        display.note("Stopping once the running cells have saved. The same command goes on from there.")
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)


def _seed_groups(cells: list[Cell]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(repr(cell.settings | {"seed": 0}), []).append(cell)
    return list(groups.values())


def _refuse_mistakes(statuses: list[Status]) -> None:
    if refused := [status for status in statuses if status.state == "refused"]:
        first_with = {status.error: status.name for status in reversed(refused)}
        errors = list(dict.fromkeys(status.error for status in refused))[:_MAX_NAMED_MISTAKES]
        advice = " --keep-going trains the others." if len(refused) < len(statuses) else ""
        raise FractileError(
            f"{len(refused):,} of {len(statuses):,} cells cannot run, so none was started.{advice}"
            + "".join(f"\n  {first_with[error]}: {error}" for error in errors)
        )


def _training_jobs(
    group: list[Cell], statuses: dict[str, Status], progress_files: ProgressFiles, vectorize: int
) -> Iterator[Job]:
    if not (waiting := [cell for cell in group if statuses[cell.name].state == "waiting"]):
        return
    needs = statuses[waiting[0].name].needs
    # Stacking the seeds copies their replays.
    size = max(1, min(vectorize, needs.available_bytes // (2 * needs.memory_bytes))) if needs.compiled else 1
    for first in range(0, len(waiting), size):
        cells = waiting[first : first + size]
        yield Job(
            "train", cells, progress_files, needs.memory_bytes * (2 * len(cells) if len(cells) > 1 else 1), needs.on_gpu
        )


def _announce(statuses: Iterable[Status], display: Display, warned: set[str]) -> None:
    for status in statuses:
        for message in status.warnings:
            if message not in warned:
                warned.add(message)
                warn(f"{status.name}: {message}")
        if status.error:
            display.note(f"{status.name} failed: {status.traceback or status.error}")
