"""What a worker does: check or train cells that differ only in their seed."""

import contextlib
import gc
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fractile.envs.sources import JaxSource
from fractile.errors import FractileError, FractileWarning
from fractile.presets.resolve import resumed_settings
from fractile.runs import memory
from fractile.runs.checkpoint import Checkpoint
from fractile.runs.folder import RunFolder
from fractile.runs.launch import Request, launch
from fractile.runs.logs import Row, read_rows
from fractile.runs.plan import Plan, fresh_plan, resumed_plan
from fractile.runs.trainer import Trainer
from fractile.sweeps.board import Board, Post
from fractile.sweeps.grid import Cell
from fractile.sweeps.status import Needs, Status
from fractile.sweeps.vectorized import train_together


def check(cells: list[Cell], board: Board) -> list[Status]:
    """Finds the mistakes that `fractile train` would refuse, and how far each cell has come. It writes nothing."""
    statuses, planned = [], dict[bool, Status]()
    for cell in cells:
        try:
            statuses.append(_checked(cell, board, planned))
        except Exception as error:
            failure = _failure(cell.name, error)
            statuses.append(replace(failure, state="refused") if isinstance(error, FractileError) else failure)
    return statuses


def train(cells: list[Cell], board: Board) -> list[Status]:
    """Several cells train as one vectorised program."""
    gc.collect()  # The last job's replay and compiled code.
    trainers: dict[str, Trainer] = {}
    errors: dict[str, Exception] = {}
    posts: dict[str, Any] = {cell.name: Post(board, cell.name) for cell in cells}
    with _noted_warnings() as noted, contextlib.ExitStack() as stack:
        for cell in cells:
            try:
                trainers[cell.name] = launch(_request(cell, board), posts[cell.name], stack)
            except Exception as error:
                errors[cell.name] = error
        try:
            if len(trainers) > 1:
                errors |= train_together(trainers, posts)
            else:
                for name, trainer in trainers.items():
                    trainer.train(None, posts[name])
        except Exception as error:
            errors |= dict.fromkeys(trainers, error)
    statuses = [_failure(name, error) for name, error in errors.items()] + [
        Status(name, "finished", trainer.loop.steps, trainer.settings.run.steps, _score(trainer.rows))
        for name, trainer in trainers.items()
        if name not in errors
    ]
    return [replace(status, warnings=tuple(noted)) for status in statuses]


def _request(cell: Cell, board: Board) -> Request:
    settings = dict(cell.settings)
    return Request.of(settings.pop("env"), settings.pop("agent", None), settings, out=board.out / cell.name)


def _checked(cell: Cell, board: Board, planned: dict[bool, Status]) -> Status:
    """A seed changes nothing in a plan, so `planned` keeps one for the new cells and one for the stored."""
    request, folder = _request(cell, board), RunFolder(board.out / cell.name)
    folder.check_writable()
    progress: dict[str, Any] = {}
    if stored := folder.has_checkpoint:
        steps = resumed_settings(request.given, folder.settings(), str(folder.path)).run.steps
        standing = Checkpoint(folder).standing
        if standing.logged_step >= steps:
            return Status(cell.name, "skipped", standing.step, steps, _score(read_rows(folder)))
        progress = {"step": standing.step, "steps": steps}
    if stored not in planned:
        with _noted_warnings() as noted, contextlib.ExitStack() as stack:
            asked = request.env, request.given, request.parts
            plan = resumed_plan(*asked, folder, stack) if stored else fresh_plan(*asked, stack)
        planned[stored] = Status("", "waiting", 0, plan.settings.run.steps, warnings=tuple(noted), needs=_needs(plan))
    return replace(planned[stored], name=cell.name, **progress)


def _needs(plan: Plan) -> Needs:
    available = memory.available_bytes()
    beside_replay = max(available - memory.room_for_replay(plan.agent), 0)
    compiled = isinstance(plan.source, JaxSource) and not plan.settings.run.dataset
    return Needs(memory.replay_bytes(plan.agent) + beside_replay, available, compiled)


def _score(rows: list[Row]) -> float | None:
    return next((row["eval/return"] for row in reversed(rows) if "eval/return" in row), None)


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
