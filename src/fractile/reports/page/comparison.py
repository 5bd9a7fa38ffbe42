"""The page's section for one environment: its runs side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from fractile.reports.page.panels import Panel, curve_panel
from fractile.reports.plots.style import COLOURS, number_text
from fractile.reports.reading.baselines import MAX_BASELINES, Baseline
from fractile.reports.reading.records import Group, Record, differing_settings, groups_of
from fractile.reports.statistics.curves import EVALUATION, MAX_LINES, OBJECTIVE, TRAINING, Line, estimate, lines_of

MAX_CHARTED_ENVIRONMENTS = 60


class Score(NamedTuple):
    colour: str
    label: str
    runs: int
    steps: str
    seconds: float
    evaluation: tuple[str, str]  # The estimate, and its interval.
    training: tuple[str, str]
    objective: tuple[str, str]


class Published(NamedTuple):
    letter: str
    baseline: Baseline
    score: str
    steps: str


@dataclass(frozen=True)
class Comparison:
    title: str
    groups: list[Group]
    differing: list[str]
    scores: list[Score]
    published: list[Published]
    panels: list[Panel]
    notes: list[str]


def comparison(title: str, records: Sequence[Record], baselines: list[Baseline], charted: bool) -> Comparison:
    groups, notes = groups_of(records), []
    lines, baselines, spare = lines_of(groups), baselines[:MAX_BASELINES], len(baselines) - MAX_BASELINES
    panels = _panels(lines, baselines) if charted else []
    if not charted:
        notes.append(f"Only the first {MAX_CHARTED_ENVIRONMENTS} environments have curves. Report this one apart.")
    elif not panels:
        notes.append("There are no curves yet, since no episode's return has been logged.")
    if len(lines) > MAX_LINES:
        notes.append(f"The best {MAX_LINES} of the {len(lines)} lines are drawn. The table has them all.")
    if spare > 0:
        notes.append(f"The first {MAX_BASELINES} baselines are shown, and {spare:,} more are left out.")
    scores = [_score(line, COLOURS[place] if place < MAX_LINES else "") for place, line in enumerate(lines)]
    published = [
        Published(letter, baseline, number_text(baseline.scores[-1]), _steps_text(baseline.steps[-1:]))
        for letter, baseline in zip(ascii_uppercase, baselines)
    ]
    return Comparison(title, groups, differing_settings(records), scores, published, panels, notes)


def _panels(lines: Sequence[Line], baselines: Sequence[Baseline]) -> list[Panel]:
    unstated = [letter for letter, baseline in zip(ascii_uppercase, baselines) if baseline.metric is None]
    caveat = f"The file does not say whether {', '.join(unstated)} came from evaluation or from training."
    evaluated = curve_panel("Evaluation return", lines, EVALUATION, "steps", baselines, caveat if unstated else "")
    trained = curve_panel("Training return", lines, TRAINING, "steps", baselines, "With exploration.")
    title, metric = ("Evaluation", EVALUATION) if evaluated else ("Training", TRAINING)
    timed = curve_panel(f"{title} return by time", lines, metric, "time")
    aimed = curve_panel("Objective", lines, OBJECTIVE, caption="Each run's own episode_risk, over its evaluation.")
    return aimed + evaluated + timed + trained if evaluated else trained + timed


def _score(line: Line, colour: str) -> Score:
    steps, seconds = np.array([record.step for record in line.records]), Line("", line.records).last("elapsed_seconds")
    return Score(
        colour,
        line.label,
        len(line.records),
        _steps_text(steps),
        float(np.median(seconds)) if len(seconds) else 0,
        _estimate_text(line.last(EVALUATION)),
        _estimate_text(line.last(TRAINING)),
        _estimate_text(line.last(OBJECTIVE)),
    )


def _steps_text(steps: np.ndarray) -> str:
    return "" if np.isnan(steps).any() else " to ".join(f"{end:,.0f}" for end in sorted({steps.min(), steps.max()}))


def _estimate_text(scores: np.ndarray) -> tuple[str, str]:
    if not len(scores):
        return "", ""
    middle, low, high = map(number_text, estimate(scores[None])[:, 0])
    return middle, f"{low} to {high}" if len(scores) > 1 else ""
