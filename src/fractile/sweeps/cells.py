"""What a worker does: check or train cells that differ only in their seed."""

import contextlib
import gc
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import jax

from fractile.config.presets.resolve import resumed_settings
from fractile.envs.sources import JaxSource
from fractile.errors import FractileError, FractileWarning
from fractile.sweeps.grid import Cell
from fractile.sweeps.progress_files import ProgressFile, ProgressFiles
from fractile.sweeps.status import Needs, Status
from fractile.sweeps.vectorized import train_together
from fractile.system import ram
from fractile.training import memory_budget
from fractile.training.forecasts import needs_forecaster
from fractile.training.launch import launch
from fractile.training.length.pacing import planned_length
from fractile.training.plan import Plan, plan_run
from fractile.training.request import Request
from fractile.training.storage.checkpoint import Checkpoint
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import Row, read_rows, warn_of_lost_rows
from fractile.training.storage.status import RunStatus
from fractile.training.trainer import Trainer


def check(cells: list[Cell], progress_files: ProgressFiles) -> list[Status]:
    """Finds the mistakes that `fractile train` would refuse, and how far each cell has come. It writes nothing."""
    statuses, planned = [], dict[bool, Status]()
    for cell in cells:
        try:
            statuses.append(_checked(cell, progress_files, planned))
        except Exception as error:
            failure = _failure(cell.name, error)
            statuses.append(replace(failure, state="refused") if isinstance(error, FractileError) else failure)
    return statuses


def train(cells: list[Cell], progress_files: ProgressFiles, lock_wait_seconds: float = 0) -> list[Status]:
    """Several cells train as one vectorised program."""
    gc.collect()  # The last job's replay and compiled code.
    trainers: dict[str, Trainer] = {}
    errors: dict[str, Exception] = {}
    reporters: dict[str, Any] = {cell.name: ProgressFile(progress_files, cell.name) for cell in cells}
    with _noted_warnings() as noted, contextlib.ExitStack() as stack:
        for cell in cells:
            try:
                request = replace(_request(cell, progress_files), lock_wait_seconds=lock_wait_seconds)
                trainers[cell.name] = launch(request, reporters[cell.name], stack)
            except Exception as error:
                errors[cell.name] = error
        try:
            if len(trainers) > 1:
                errors |= train_together(trainers, reporters)
            else:
                for name, trainer in trainers.items():
                    trainer.train((), reporters[name])
        except Exception as error:
            errors |= dict.fromkeys(trainers, error)
    statuses = [_failure(name, error) for name, error in errors.items()] + [
        _ended(name, "finished", trainer.pacing.status, trainer.pacing.length.end, trainer.rows)
        for name, trainer in trainers.items()
        if name not in errors
    ]
    return [replace(status, warnings=tuple(noted)) for status in statuses]


def _request(cell: Cell, progress_files: ProgressFiles) -> Request:
    settings = dict(cell.settings)
    return Request.of(
        settings.pop("env", None), settings.pop("agent", None), settings, out=progress_files.out / cell.name
    )


def _checked(cell: Cell, progress_files: ProgressFiles, planned: dict[bool, Status]) -> Status:
    """A seed changes nothing in a plan, so `planned` keeps one for the new cells and one for the stored."""
    request, folder = _request(cell, progress_files), RunFolder(progress_files.out / cell.name)
    folder.check_writable()
    progress: dict[str, Any] = {}
    if stored := folder.has_checkpoint:
        status = (checkpoint := Checkpoint(folder)).status
        settings = resumed_settings(request.given, folder.settings(), str(folder.path), status.step)
        steps = planned_length(settings, status).end
        is_trained = status.logged_step >= steps
        is_checked = is_trained and not status.awaits_check(settings.run)
        if is_checked and not needs_forecaster(settings, status.step, checkpoint.policy("active").forecaster):
            with _noted_warnings() as noted:
                warn_of_lost_rows(folder, checkpoint)
            return replace(_ended(cell.name, "skipped", status, steps, read_rows(folder)), warnings=tuple(noted))
        progress = {"step": status.step, "steps": 0 if settings.run.sizes_itself else steps}
    if stored not in planned:
        with _noted_warnings() as noted, contextlib.ExitStack() as stack:
            plan = plan_run(request, folder if stored else None, stack)
        steps = 0 if plan.settings.run.sizes_itself else plan.settings.run.steps
        planned[stored] = Status("", "waiting", 0, steps, warnings=tuple(noted), needs=_needs(plan))
    return replace(planned[stored], name=cell.name, **progress)


def _needs(plan: Plan) -> Needs:
    available = ram.available_bytes()
    beside_replay = max(available - memory_budget.room_for_replay(plan.agent, plan.settings), 0)
    run = plan.settings.run
    is_plain = not (run.dataset or run.pretraining_updates or run.warmup_policy == "rule")
    compiled = isinstance(plan.source, JaxSource) and is_plain and not run.minutes  # Minutes are a seed's own.
    return Needs(
        memory_budget.replay_bytes(plan.agent) + beside_replay, available, compiled, jax.default_backend() != "cpu"
    )


def _ended(name: str, state: Literal["finished", "skipped"], run: RunStatus, steps: int, rows: list[Row]) -> Status:
    """A run with limits is scored by their check, and has failed unless it met them."""
    last: Row = next((row for row in reversed(rows) if "eval/return" in row), {})
    status = Status(name, state, run.step, steps, last.get("eval/return"), last.get("eval/objective"))
    if not (run.keeps_best and (check := run.best_check)):
        return status
    if check.met:
        return replace(status, score=check.mean_return)
    return replace(status, state="failed", error=" ".join(f"{check}. {check.remedy()}".split()))


def _failure(name: str, error: Exception) -> Status:
    notes = getattr(error, "__notes__", [])
    if isinstance(error, FractileError):
        return Status(name, "failed", error=" ".join([str(error), *notes]))
    summary = " ".join([f"{type(error).__name__}: {error}", *notes])
    return Status(name, "failed", error=summary, traceback="".join(traceback.format_exception(error)))


@contextlib.contextmanager
def _noted_warnings() -> Iterator[list[str]]:
    """The list is filled when the block ends. The sweep shows each message once, however many cells give it."""
    noted: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FractileWarning)
        yield noted
    noted += dict.fromkeys(str(warning.message) for warning in caught)
