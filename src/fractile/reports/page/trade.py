"""The page's account of what a risk measure bought, from episodes that each run's policy plays anew."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fractile.config.settings.risk import EpisodeRisk, parse_episode_risk
from fractile.errors import FractileError
from fractile.policies.record import PolicyRecord
from fractile.reports.page.details import Play
from fractile.reports.page.panels import Panel, svg_uri
from fractile.reports.plots.style import COLOURS, PANEL_INCHES, add_legend, number_text, styled_figure
from fractile.reports.plots.trade import bin_edges, draw_frontier, draw_returns, measure_text
from fractile.reports.reading.records import Record
from fractile.training.evaluation.evaluate import protocol_for, source_for
from fractile.training.evaluation.objective import Returns, Statistic, mean_of, objective_of
from fractile.training.evaluation.result import Evaluation, scored
from fractile.training.evaluation.rollouts import Move, moves

_LEVELS = (0.05, 0.1, 0.25, 0.5, 1.0)
_FEWEST, _MOST, _STEPS = 20, 2_000, 20_000  # Episodes of each policy, and the steps that set their number in between.


class Action(NamedTuple):
    label: str
    own: Returns
    by_level: dict[EpisodeRisk, Returns]  # Of the same network at each level, its own among them.


@dataclass(frozen=True)
class Trade:
    columns: list[str]
    rows: list[tuple[str, int, list[tuple[str, str]]]]  # A label, the episodes, and each figure with its interval.
    panels: list[Panel]


def trade(runs: Sequence[tuple[str, Record, Play]]) -> Trade | None:
    """None where no run minds the risk. A run that cannot be played is left out, as its own section explains."""
    if (measure := _measure([record for _, record, _ in runs])) is None:
        return None
    played = []
    for label, record, play in runs:
        with contextlib.suppress(FractileError):
            played.append(_played(label, play.policy(record, play.learner or "active"), play))
    if not played:
        return None
    measures = list(dict.fromkeys([measure, *(EpisodeRisk("cvar", level) for level in _LEVELS[:-1])]))
    rows = [
        (
            label,
            len(returns),
            [estimate_text(mean_of(returns)), *(estimate_text(objective_of(returns, risk)) for risk in measures)],
        )
        for run in played
        for label, returns in [(run.label, run.own)]
        + [(f"… played for {level}", other) for level, other in run.by_level.items() if other is not run.own]
    ]
    return Trade(
        ["Mean", *map(measure_text, measures)], rows, [*_histograms(played, measure), _frontier(played, measure)]
    )


def _measure(records: Sequence[Record]) -> EpisodeRisk | None:
    learners = [own for record in records for own in record.settings.learners.values()]
    specs = [own.episode_risk for own in learners if own.episode_risk != "none"]
    specs += [own.risk if own.risk.startswith("cvar") else "cvar:0.1" for own in learners if own.risk != "mean"]
    return parse_episode_risk(specs[0]) if specs else None


@contextlib.contextmanager
def player(policy: PolicyRecord, play: Play) -> Iterator[Callable[[PolicyRecord], Evaluation]]:
    """Plays forms of one policy, each on the same seeds and for as many episodes as a page can wait for."""
    protocol, run = protocol_for(policy, seed=0), replace(policy.run, workers=0)
    with source_for(policy, play.where) as source, contextlib.closing(source.evaluation_env(_MOST, run)) as vector_env:
        episodes = affordable_episodes(moves(policy, vector_env, protocol))
        yield lambda aimed: scored(aimed, moves(aimed, vector_env, protocol, episodes), episodes)


def affordable_episodes(played: Iterator[Move]) -> int:
    """From the lengths of the first few."""
    ended, steps = 0, 0
    for move in played:
        ended, steps = ended + move.last.sum(), steps + move.live.sum()
        if (ended >= _FEWEST and not (move.live & ~move.last).any()) or steps >= _STEPS:
            break
    return int(np.clip(round(_STEPS * ended / steps, -1), _FEWEST, _MOST))


def _played(label: str, policy: PolicyRecord, play: Play) -> Action:
    with player(policy, play) as played:
        own = played(policy).returns
        if (trained := policy.episode_risk) is None:
            return Action(label, own, {})
        others = _LEVELS if trained.name == "cvar" else np.quantile(own, [0.05, 0.5, 0.95], method="lower").tolist()
        levels = sorted({trained, *(trained._replace(level=float(f"{level:.4g}")) for level in others)})
        by_level = {at: own if at == trained else played(policy.aimed(str(at))).returns for at in levels}
        return Action(label, own, by_level)


def estimate_text(estimate: Statistic) -> tuple[str, str]:
    return number_text(estimate.value), f"{number_text(estimate.low)} to {number_text(estimate.high)}"


def _histograms(played: Sequence[Action], measure: EpisodeRisk) -> list[Panel]:
    shown = [(run.label, run.own) for run in played]
    neutral = EpisodeRisk("cvar", 1.0)
    if len(played) == 1 and played[0].by_level.get(neutral, played[0].own) is not played[0].own:
        shown.append(("The same network, played for the mean", played[0].by_level[neutral]))
    edges, panels = bin_edges([returns for _, returns in shown]), []
    for label, returns in shown:
        with styled_figure() as figure:
            draw_returns(figure.subplots(), returns, measure, edges)
        panels.append(Panel(label, svg_uri(figure)))
    return panels


def _frontier(played: Sequence[Action], measure: EpisodeRisk) -> Panel:
    with styled_figure(PANEL_INCHES[0], PANEL_INCHES[1] + 0.2 * len(played)) as figure:
        axes = figure.subplots()
        for run, colour in zip(played, COLOURS):
            samples = {number_text(at.level): returns for at, returns in run.by_level.items()} or {"": run.own}
            draw_frontier(
                axes, [(text, objective_of(own, measure), mean_of(own)) for text, own in samples.items()], colour
            )
        axes.set(xlabel=measure_text(measure), ylabel="mean return")
        add_legend(figure, [(drawn.lines[0], run.label) for drawn, run in zip(axes.containers, played)])  # type: ignore[attr-defined]
    return Panel(
        "The frontier",
        svg_uri(figure),
        "A line is one network, played at several levels. Each point has its level beside it.",
    )
