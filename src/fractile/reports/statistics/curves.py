"""One curve from several seeds: the interquartile mean, with a bootstrap interval (Agarwal et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import trim_mean

from fractile.reports.plots.style import COLOURS
from fractile.reports.reading.records import Group, Record
from fractile.training.storage.logs import metric_prefix

MAX_POINTS = 150
MAX_LINES = len(COLOURS)
EVALUATION, TRAINING, OBJECTIVE = "eval/return", "train/return", "eval/objective"
_RESAMPLES = 1_000

Points = Float[np.ndarray, " point"]


class Curve(NamedTuple):
    x: Points
    middle: Points
    low: Points
    high: Points
    whole: Bool[np.ndarray, " point"]  # Every run has come this far.


@dataclass(frozen=True)
class Line:
    """One learner of one group of runs."""

    label: str
    records: Sequence[Record]
    learner: str = "active"
    colour: str = ""  # By default, that of its place among the lines.

    def curve(self, metric: str, by: str = "step") -> Curve | None:
        """A single run has a band where its log has one."""
        name = metric_prefix(self.learner) + metric
        curve = combined([record.series(name, by) for record in self.records])
        ends = [self.records[0].series(f"{name}_{end}", by) for end in ("low", "high")]
        if curve is None or len(self.records) > 1 or not all(len(x) for x, _ in ends):
            return curve
        low, high = (np.interp(curve.x, *_thinned(*end), left=np.nan, right=np.nan) for end in ends)
        return curve._replace(low=np.fmin(low, curve.middle), high=np.fmax(high, curve.middle))

    def last(self, metric: str) -> Float[np.ndarray, " run"]:
        """The latest value of each run that has one."""
        logged = [record.series(metric_prefix(self.learner) + metric)[1] for record in self.records]
        return np.array([values[-1] for values in logged if len(values)])


def lines_of(groups: Sequence[Group]) -> list[Line]:
    """Where there are too many to draw, the best come first."""
    lines = [
        Line(f"{group.label} ({learner})" if len(learners) > 1 else group.label, group.records, learner)
        for group in groups
        for learners in [group.records[0].settings.learners]
        for learner in learners
    ]
    return lines if len(lines) <= MAX_LINES else sorted(lines, key=_score, reverse=True)


def _score(line: Line) -> float:
    for metric in (OBJECTIVE, EVALUATION, TRAINING):
        if len(scores := line.last(metric)):
            return float(interquartile_mean(scores))
    return -np.inf


def interquartile_mean(values: Float[np.ndarray, "*batch run"]) -> Float[np.ndarray, "*batch"]:
    return trim_mean(values, 0.25, axis=-1)


def estimate(values: Float[np.ndarray, "point run"]) -> Float[np.ndarray, "3 point"]:
    """The interquartile mean over runs, and the two ends of its 95% percentile bootstrap interval."""
    runs = values.shape[1]
    if runs == 1:
        return np.tile(values[:, 0], (3, 1))
    draws = np.random.default_rng(0).integers(runs, size=(_RESAMPLES, runs))
    batches = np.array_split(values, min(len(values), 1 + runs // 20))  # To bound the memory.
    resampled = np.concatenate([interquartile_mean(batch[:, draws]) for batch in batches])
    return np.vstack([interquartile_mean(values), np.quantile(resampled, [0.025, 0.975], axis=1)])


def combined(series: Sequence[tuple[Points, Points]]) -> Curve | None:
    """Runs are interpolated onto one grid. None counts outside the range that it logged."""
    series = [_thinned(x, y) for x, y in series if len(x)]
    if not series:
        return None
    grid = np.unique(np.concatenate([x for x, _ in series]))
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), MAX_POINTS)).round().astype(int)]
    values = np.stack([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in series], axis=1)
    present, estimates = ~np.isnan(values), np.zeros((3, len(grid)))
    for runs in np.unique(present, axis=0):
        points = (present == runs).all(axis=1)
        estimates[:, points] = estimate(values[points][:, runs])
    return Curve(grid, estimates[0], estimates[1], estimates[2], present.all(axis=1))


def _thinned(x: Points, y: Points) -> tuple[Points, Points]:
    """A long log is averaged over neighbouring rows. Its two ends stay as they are."""
    if len(x) <= MAX_POINTS:
        return x, y
    starts = np.r_[0, np.linspace(1, len(x) - 1, MAX_POINTS - 1).astype(int)]
    sizes = np.diff(starts, append=len(x))
    return np.add.reduceat(x, starts) / sizes, np.add.reduceat(y, starts) / sizes
