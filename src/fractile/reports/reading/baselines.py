"""Published scores from a table, matched to an environment."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fractile.envs.atari import FRAMES_PER_STEP
from fractile.errors import FractileError, Location, import_extra, users_path
from fractile.reports.statistics.curves import EVALUATION, TRAINING

MAX_BASELINES = 26  # Each is marked with a letter.

_ENV_COLUMNS = ("env", "environment", "game")
_SCORE_COLUMNS = ("mean", "score", "approx_score", "return")
_STEP_COLUMNS = ("agent_steps", "steps", "step", "frames")
_NAME_COLUMNS = ("agent", "algorithm")
_NOT_SCORES = ("std", "std_over_episodes", "plus_minus", "seed", "seeds", "eval_episodes", "year", *_STEP_COLUMNS)
_KINDS = {"training": TRAINING, "train": TRAINING} | dict.fromkeys(("evaluation", "eval", "test", "greedy"), EVALUATION)
_ATARI_SUFFIX = re.compile(r"(noframeskip|deterministic)$")


@dataclass(frozen=True)
class Baseline:
    """One score or, with several steps, a curve."""

    name: str
    metric: str | None  # EVALUATION or TRAINING, where the file says which.
    published_for: str  # The file's own name for the environment.
    other_version: bool
    steps: Float[np.ndarray, " point"]  # NaN where the file gives none.
    scores: Float[np.ndarray, " point"]

    @property
    def kind(self) -> str:
        return {EVALUATION: "evaluation", TRAINING: "training", None: "not stated"}[self.metric]

    @property
    def label(self) -> str:
        caveats = [f"on {self.published_for}"] * self.other_version + ["kind of return not stated"] * (not self.metric)
        return ", ".join([self.name, *caveats])

    def belongs_with(self, metric: str) -> bool:
        return metric == (self.metric or EVALUATION)


class _Name(NamedTuple):
    family: str
    stem: str
    version: str

    @classmethod
    def of(cls, env: str) -> "_Name":
        family, _, rest = env.lower().rpartition(":")[2].rpartition("/")
        stem, version = re.fullmatch(r"(.*?)(?:[-_ ]v(\d+))?", rest, re.DOTALL).groups("")  # type: ignore[union-attr]
        stem, is_atari = _ATARI_SUFFIX.subn("", re.sub(r"[\W_]", "", stem))
        return cls("ale" if is_atari else family, stem, version)

    def covers(self, run: "_Name") -> bool:
        """A bare name, such as breakout, is the Atari game and never MinAtar's, whose scores are far lower."""
        return self.stem == run.stem and (self.family == run.family or (not self.family and run.family != "minatar"))


class Baselines:
    def __init__(self, path: Location) -> None:
        import_extra("pyarrow", "report", "Reading baselines")
        from fractile.reports.reading.score_table import ScoreTable

        self._table = table = ScoreTable(users_path(path, "baseline"), _ENV_COLUMNS)
        self._env, self._score, self._steps, self._agent = (
            next((name for name in names if name in table.columns), "")
            for names in (_ENV_COLUMNS, _SCORE_COLUMNS, _STEP_COLUMNS, _NAME_COLUMNS)
        )
        # With no score column and no agent column, each column of numbers is a baseline, as in game,random,human.
        others = [] if self._agent else [name for name in table.columns if name not in (self._env, *_NOT_SCORES)]
        self._scores = [self._score] if self._score else list(filter(table.holds_numbers, others))
        if not self._scores:
            raise FractileError(f"{table.path} has no scores. Put them in a column called mean or score.")
        self._row_numbers: dict[str, list[int]] = defaultdict(list)
        spellings: dict[_Name, str] = {}
        for row_number, row in table.rows.items():
            named = row.get(self._agent, "").lower() not in ("", "total", "average")
            if named and not row[self._env] and any(row[column] for column in self._scores):
                raise table.error(row_number, f"{self._env} is empty. Fill it in on every row, with no merged cells")
            if named and re.fullmatch(r"-?[\d.,]+", row[self._env]) and not any(row[own] for own in self._scores):
                raise table.error(row_number, f"{self._env} is a number, and there is no score. Add the missing cell")
            published_for = self._published_for(row)
            self._row_numbers[spellings.setdefault(_Name.of(published_for), published_for)].append(row_number)

    def of(self, env: str) -> list[Baseline]:
        run = _Name.of(env)
        return [
            baseline
            for published_for, row_numbers in self._row_numbers.items()
            if env and _Name.of(published_for).covers(run)
            for baseline in self._read(published_for, row_numbers, run)
        ]

    def nothing_for(self, envs: Sequence[str]) -> str:
        names = ", ".join(env or "an environment with no id (give one with --env)" for env in envs)
        return f"{self._table.path.name} has no score for {names}. A row with the whole id as its {self._env} matches."

    def _published_for(self, row: dict[str, str]) -> str:
        if not (variant := row.get("env_variant")):
            return row[self._env]
        if minatar := re.fullmatch(r"minatar(?:[-_ ](v\d+))?", variant.lower()):
            return "-".join(filter(None, [f"MinAtar/{row[self._env]}", minatar[1]]))
        return f"{variant}/{row[self._env]}"

    def _read(self, published_for: str, row_numbers: list[int], run: _Name) -> list[Baseline]:
        points: dict[tuple[str, str | None], dict[float | None, tuple[int, float]]] = defaultdict(dict)
        spellings: dict[str, str] = {}
        for row_number in row_numbers:
            for column in self._scores:
                if (score := self._table.number(row_number, column)) is None:
                    continue
                name, steps = self._name(row_number, column), self._steps_at(row_number, run)
                name = spellings.setdefault(name.casefold(), name)
                earlier, other = points[name, self._metric(row_number)].setdefault(steps, (row_number, score))
                if other != score:
                    raise self._table.error(
                        row_number,
                        f"{name} has another score in row {earlier}. Keep one, or name each in a column called agent",
                    )
        other_version = _Name.of(published_for).version not in ("", run.version)
        baselines = []
        for (name, metric), found in points.items():
            timed: list[Any] = sorted(steps for steps in found if steps is not None)
            for part in filter(None, (timed, [None] * (None in found))):
                scores = np.array([found[steps][1] for steps in part])
                baselines.append(Baseline(name, metric, published_for, other_version, np.array(part, float), scores))
        return baselines

    def _name(self, row_number: int, column: str) -> str:
        row = self._table.rows[row_number]
        name = (row.get(self._agent) or "baseline") if self._score else column
        return f"{name} ({row['source']})" if row.get("source") else name

    def _steps_at(self, row_number: int, run: _Name) -> float | None:
        steps = self._table.number(row_number, self._steps, whole=True) if self._steps else None
        return steps / FRAMES_PER_STEP if steps and self._steps == "frames" and run.family == "ale" else steps

    def _metric(self, row_number: int) -> str | None:
        kind = self._table.rows[row_number].get("return_kind", "")
        if kind and kind.lower() not in _KINDS:
            raise self._table.error(
                row_number, f"return_kind is {kind!r}. Write training or evaluation, or leave it empty"
            )
        return _KINDS.get(kind.lower())
