"""The page's account of a policy by logs alone: what it would return, and where it departs from them."""

from dataclasses import dataclass, field

import numpy as np

from fractile.envs.action_names import action_names
from fractile.errors import FractileError, printable
from fractile.estimating import estimated
from fractile.estimation.departures import Departure, changes, departures
from fractile.estimation.result import coverage, verdict
from fractile.reports.page.details import Play
from fractile.reports.page.panels import Panel, svg_uri
from fractile.reports.plots.style import number_text, styled_figure
from fractile.reports.plots.trade import bin_edges, draw_returns, measure_text
from fractile.reports.reading.records import Record
from fractile.runs.objective import mean_of, objective_of
from fractile.settings.risk import EpisodeRisk

_LEVELS = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class FromLogs:
    dataset: str
    left_out: str = ""
    verdict: str = ""
    is_supported: bool = False
    summary: str = ""
    panels: list[Panel] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[str, list[tuple[str, str]]]] = field(default_factory=list)
    changes: list[tuple[str, str, float]] = field(default_factory=list)
    departures: list[Departure] = field(default_factory=list)


def from_logs(record: Record, play: Play, dataset: str) -> FromLogs:
    try:
        policy = play.policy(record, play.learner or "active")
        result, log, (ticks, _) = estimated(policy, policy.risk(), dataset, None)
    except FractileError as error:
        return FromLogs(dataset, left_out=str(error))
    measure, panels, rows = policy.episode_risk or EpisodeRisk("cvar", 0.1), [], []
    edges = bin_edges([result.logged_returns, np.clip(result.returns, *np.quantile(result.returns, [0.001, 0.999]))])
    for label, returns, mean in (
        ("The logs", result.logged_returns, tuple(mean_of(result.logged_returns))),
        ("The policy, estimated", result.returns, (result.mean, *result.interval)),
    ):
        with styled_figure() as figure:
            draw_returns(figure.subplots(), returns, measure, edges)
        panels.append(Panel(label, svg_uri(figure)))
        figures = [*np.quantile(returns, _LEVELS), objective_of(returns, measure).value]
        value, low, high = map(number_text, mean)
        rows.append((label, [(value, f"{low} to {high}"), *((number_text(own), "") for own in figures)]))
    names = [printable(name) for name in action_names(policy.run, policy.task.actions)]
    return FromLogs(
        dataset,
        verdict=verdict(result),
        is_supported=not result.problems,
        summary=f"{coverage(result)} The tail is orange."
        + f" Returns are discounted by {result.gamma:g} a step." * (result.gamma < 1),
        panels=panels,
        columns=["Mean", *(f"At {level:.0%}" for level in _LEVELS), measure_text(measure)],
        rows=rows,
        changes=changes(log, names) if names else [],
        departures=departures(log, policy.task, ticks.obs, names) if names else [],
    )
