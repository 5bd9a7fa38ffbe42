"""The page's account of a run's limits: the check, the costs during training, and the return against each bound."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from fractile.config.settings.limits import Limit
from fractile.errors import FractileError
from fractile.networks.multipliers import REACH
from fractile.policies.record import PolicyRecord
from fractile.reports.page.details import Play
from fractile.reports.page.panels import Panel, svg_uri
from fractile.reports.page.trade import player
from fractile.reports.plots.curves import draw_curves
from fractile.reports.plots.fonts import drawable
from fractile.reports.plots.style import BLUE, ORANGE, styled_figure
from fractile.reports.plots.trade import draw_frontier
from fractile.reports.reading.records import Record
from fractile.reports.statistics.curves import Line
from fractile.training.evaluation.objective import Statistic, mean_of

_OFFSETS = REACH * np.array([-1, -0.5, -0.2, 0.2, 0.5, 1])


@dataclass(frozen=True)
class Limits:
    name: str
    met: bool
    lines: list[str]
    panels: list[Panel]


def limits_of(record: Record, play: Play) -> Limits | None:
    """A run that cannot be played has no frontier, as its own section explains."""
    if not (limits := record.settings.run.parsed_limits):
        return None
    shown = Limits(record.name, False, [], [panel for limit in limits for panel in _costs_in_training(record, limit)])
    with contextlib.suppress(FractileError):
        policy = play.policy(record, "active")
        shown = replace(shown, met=bool(policy.check and policy.check.met), lines=policy.check_text().splitlines())
        shown.panels[:0] = _frontiers(policy, play)
    return shown


def _costs_in_training(record: Record, limit: Limit) -> list[Panel]:
    with styled_figure() as figure:
        axes = figure.subplots()
        if not draw_curves(axes, [Line(record.name, [record])], f"eval/cost/{limit.key}", "steps"):
            return []
        axes.axhline(limit.bound, color=ORANGE, linewidth=1, linestyle="--")
        axes.set_ylabel(drawable(limit.key))
    return [Panel(f"{limit.key} during training", svg_uri(figure), f"In evaluation. The dashed line is {limit}.")]


def _frontiers(policy: PolicyRecord, play: Play) -> list[Panel]:
    panels = []
    with player(policy, play) as played:
        own = played(policy)
        for place, limit in enumerate(policy.limits):
            moved = policy.log_multipliers + np.outer(_OFFSETS, np.arange(len(policy.limits)) == place)
            results = [played(policy.at_multipliers(logs)) for logs in moved]
            results.insert(len(results) // 2, own)
            points = [
                ("this policy" * (result is own), Statistic(*result.limits[limit.key]), mean_of(result.returns))
                for result in results
            ]
            with styled_figure() as figure:
                draw_frontier(axes := figure.subplots(), points, BLUE)
                axes.axvline(limit.bound, color=ORANGE, linewidth=1, linestyle="--")
                axes.set(xlabel=drawable(f"mean {limit.key}"), ylabel="mean return")
            caption = f"The same network at other multipliers, on {len(own.returns):,} episodes each."
            panels.append(Panel(f"The return against {limit.key}", svg_uri(figure), caption))
    return panels
