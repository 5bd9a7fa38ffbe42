"""What a run has logged, and which runs are repeats of one experiment."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from fractile.config.part_names import without_checksum
from fractile.config.settings.flat import FIELDS, Settings
from fractile.errors import FractileError, Location, warn
from fractile.policies.policy import record_of
from fractile.training.length.pacing import planned_length
from fractile.training.stopping import stop_by_settings
from fractile.training.storage.checkpoint import Checkpoint
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import METRICS, Row, read_rows, warn_of_lost_rows
from fractile.training.train import Run

MAX_RUNS = 2_000
_MAX_DEPTH = 3
_LENGTHS = ("minutes", "steps", "plateau_steps")
# A recipe derives other settings from these, so where one of them differs, it is what the user chose.
_NAMED_FIRST = (
    "agent",
    "passive_agent",
    "recipe",
    "dataset",
    "head",
    "torso",
    "exploration",
    "munchausen",
    "noisy",
    "representation",
    *_LENGTHS,
)
_NO_ID = "Environment with no id"

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    settings: Settings
    log: dict[str, Float[np.ndarray, " row"]]  # NaN in the rows that lack a metric.
    folder: RunFolder | None = None
    parts: dict[str, str] = field(default_factory=dict)
    task: Hashable = None
    end: int = 0  # The step at which the clock or the scores end it, if that is known.

    @property
    def is_finished(self) -> bool:
        return self.step >= (self.end or self.settings.run.steps)

    @property
    def step(self) -> int:
        return int(self.log["step"][-1]) if self.log else 0

    @property
    def own_logs(self) -> str:
        """The run's dataset, where it held some out for an estimate."""
        return self.settings.run.dataset if self.settings.run.held_out else ""

    @property
    def has_stopped(self) -> bool:
        """By one of its own rules, before its last step."""
        rows = [dict(zip(self.log, values)) for values in zip(*self.log.values())]
        return bool(
            stop_by_settings(self.settings.run, [{k: v for k, v in row.items() if np.isfinite(v)} for row in rows])
        )

    @property
    def agent(self) -> str:
        """The preset, and the parts that the user put into it."""
        own = [f"{role.partition('s[')[0]} {without_checksum(text)}" for role, text in self.parts.items()]
        return " with ".join(filter(None, [self.settings.run.agent, ", ".join(own)]))

    @property
    def risks(self) -> list[str]:
        """What it was trained for, where that is not the mean."""
        flat = self.settings.flat()
        return [
            f"{name} = {value}"
            for name, value in flat.items()
            if name.endswith("risk") and value not in ("mean", "none")
        ]

    @property
    def shown_settings(self) -> dict[str, Any]:
        """A part of the user's own stands in place of the built-in one's name."""
        return self.settings.flat() | self.parts

    def series(self, metric: str, by: str = "step") -> tuple[Float[np.ndarray, " row"], Float[np.ndarray, " row"]]:
        x, y = self.log.get(by), self.log.get(metric)
        if x is None or y is None:
            return np.zeros(0), np.zeros(0)
        measured = np.isfinite(x) & np.isfinite(y)
        return x[measured], y[measured]

    @cached_property
    def experiment(self) -> dict[str, str]:
        """All that affects learning, but for the seed and the environment's id."""
        flat = self.settings.flat()
        values = {
            name: flat[name]
            for name in (*_NAMED_FIRST, *flat)
            if (FIELDS[name].metadata["rule"].affects_learning or name in _LENGTHS) and name not in ("seed", "env")
        }
        values |= {f"own {role}": name for role, name in self.parts.items()}
        return {name: setting_text(value) for name, value in values.items()}


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds."""

    label: str
    records: list[Record]


def setting_text(value: Any) -> str:
    return (value or '""') if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def read_records(runs: Run | Location | Iterable[Run | Location]) -> tuple[list[Record], list[str]]:
    """The runs, and why any that were found in a folder of runs could not be read."""
    given = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if not given or not all(isinstance(run, Run | str | os.PathLike) for run in given):
        raise FractileError("Give one or more runs: their folders, a folder of them, or what fractile.train returned.")
    records = [
        Record("run", policy.settings, _columns(run.metrics), None, policy.parts, policy.task, run.steps * has_ended)
        for run in given
        if isinstance(run, Run)
        for policy in [record_of(run.policy)]
        for has_ended in [policy.run.sizes_itself and bool(run.stopped)]
    ]
    named = [RunFolder(run).path for run in given if not isinstance(run, Run)]
    paths = {found.resolve(): found for path in named for found in _run_paths(path)}
    if len(paths) > MAX_RUNS:
        raise FractileError(f"These folders hold {len(paths):,} runs, and the limit is {MAX_RUNS:,}. Give fewer.")
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    unread = []
    for resolved, path in paths.items():
        try:
            records.append(_read(path, resolved.relative_to(root).as_posix()))
        except FractileError as error:
            if path in named:
                raise
            unread.append(str(error))
    if not records:
        raise FractileError(unread[0])
    return records, unread


def _run_paths(path: Path) -> list[Path]:
    def within(folder: Path, depth: int) -> Iterator[Path]:
        if os.path.isfile(folder / "run.json"):  # noqa: PTH113  Unlike Path's, it does not raise where access is denied.
            yield folder
        elif depth:
            for child in sorted(folder.glob("[!.]*/")):
                yield from within(child, depth - 1)

    return list(within(path, _MAX_DEPTH)) or [path]


def _read(path: Path, name: str) -> Record:
    folder = RunFolder.existing(path)
    with folder.reading(METRICS):
        log = _columns(read_rows(folder))
        if log and not np.isfinite(log["step"]).all():
            raise ValueError("a row has no step")
    settings, end = folder.settings(), 0
    try:
        warn_of_lost_rows(folder, checkpoint := Checkpoint(folder))
        end = planned_length(settings, checkpoint.status).end
    except FractileError as error:
        if any(folder.path.glob("checkpoints/*")):  # Its log is worth drawing all the same.
            warn(str(error))
    return Record(name, settings, log, folder, folder.parts(), folder.task(), end)


def _columns(rows: Sequence[Row]) -> dict[str, Float[np.ndarray, " row"]]:
    names = dict.fromkeys(name for row in rows for name in row)
    log = {name: np.array([row.get(name) for row in rows], float) for name in names}
    return log | {
        name.replace("variance/", "std/"): np.sqrt(log[name]) for name in log if name.split("/")[-2:-1] == ["variance"]
    }


def by_environment(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Environments that have no id are told apart by their spaces."""
    shares = _partition(records, lambda record: record.settings.run.env or record.own_logs or record.task)
    unnamed = [key for key in shares if not isinstance(key, str)]
    titles = {key: f"{_NO_ID} ({number})" if len(unnamed) > 1 else _NO_ID for number, key in enumerate(unnamed, 1)}
    return {titles.get(key, key): share for key, share in shares.items()}


def groups_of(records: Sequence[Record]) -> list[Group]:
    """Each is labelled by its agent and its risk, and by just enough settings to tell it from the others."""

    def split(share: Sequence[Record], words: list[str]) -> Iterator[Group]:
        if not (differing := differing_settings(share)):
            yield Group(", ".join(words), list(share))
            return
        name = differing[0]
        for value, part in _partition(share, lambda record: record.experiment.get(name)).items():
            yield from split(part, words if value in (None, '""') else [*words, f"{name} = {value}"])

    agents = _partition(records, lambda record: ", ".join([record.agent, *record.risks]))
    return [group for agent, share in agents.items() for group in split(share, [agent])]


def differing_settings(records: Sequence[Record]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record.experiment)
    return [name for name in names if len({record.experiment.get(name) for record in records}) > 1]


def _partition(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    shares = defaultdict(list)
    for item in items:
        shares[key(item)].append(item)
    return dict(shares)
