"""The page's account of a policy by logs alone: what it would return, and where it departs from them."""

from dataclasses import dataclass, field

import numpy as np

from fractile.config.settings.risk import EpisodeRisk
from fractile.envs.action_names import action_names
from fractile.errors import FractileError, printable
from fractile.offline.estimating import study_of
from fractile.offline.estimation.result import Estimate, coverage, quantiles_of, verdict
from fractile.policies.policy import Policy
from fractile.reports.page.details import Play
from fractile.reports.page.panels import Panel, svg_uri
from fractile.reports.plots.style import number_text, styled_figure
from fractile.reports.plots.trade import bin_edges, draw_returns, measure_text
from fractile.reports.reading.records import Record
from fractile.reports.statistics.departures import Choices, Departure
from fractile.training.evaluation.objective import Returns, objective_of

_LEVELS = (0.05, 0.5, 0.95)
_MOST_CONSTANTS = 12

Figure = tuple[str, str]  # A value, and any interval.


@dataclass(frozen=True)
class FromLogs:
    dataset: str
    left_out: str = ""
    base: str = ""  # What the gain and the departures are measured from.
    verdict: str = ""
    is_supported: bool = False
    summary: str = ""
    panels: list[Panel] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[str, list[Figure]]] = field(default_factory=list)
    changes: list[tuple[str, str, float]] = field(default_factory=list)
    departures: list[Departure] = field(default_factory=list)


def from_logs(record: Record, play: Play, dataset: str) -> FromLogs:
    try:
        policy = play.policy(record, play.learner or "active")
        study, subject, other = study_of(Policy(policy), dataset, play.against)
        result = study.estimate(subject, other)
    except FractileError as error:
        return FromLogs(dataset, left_out=str(error))
    measure, panels = policy.episode_risk or EpisodeRisk("cvar", 0.1), []
    edges = bin_edges([result.logged_returns, np.clip(result.returns, *np.quantile(result.returns, [0.001, 0.999]))])
    rival = [(f"{own.name.capitalize()}, estimated", own) for own in filter(None, [result.against])]
    shown = [(label, own.returns) for label, own in [*rival, ("The policy, estimated", result)]]
    for label, returns in [("The logs", result.logged_returns), *shown]:
        with styled_figure() as figure:
            draw_returns(figure.subplots(), returns, measure, edges)
        panels.append(Panel(label, svg_uri(figure)))
    rows = [
        (
            "The logs",
            [_with(result.logged_mean, result.logged_interval), ("", ""), *_tail(result.logged_returns, measure)],
        ),
        *((label, _figures(own, measure, has_gain=False)) for label, own in rival),
        ("The policy, estimated", _figures(result, measure)),
    ]
    names = [printable(name) for name in action_names(policy.run, policy.task.actions)]
    constants, untried = study.constants(subject, names, _MOST_CONSTANTS)
    for constant in constants:
        own = study.estimate(constant, other)
        rows.append((constant.name, [("not supported", "")] if own.problems else _figures(own, measure)))
    log, (steps, _) = study.assessed(subject).fit.logs, study.sample.vector_steps(subject.task(study.sample.data))
    theirs, base = (study.assessed(other).fit.logs.chosen, other.name) if other else (log.logged, "the logs")
    is_comparable = bool(names) and (other is None or other.task(study.sample.data).actions == policy.task.actions)
    choices, obs = Choices(theirs[log.steps], log.chosen[log.steps], names), tuple(own[log.steps] for own in steps.obs)
    return FromLogs(
        dataset,
        base=base,
        verdict=verdict(result),
        is_supported=not result.problems,
        summary=f"{coverage(result)} The tail is orange."
        + f" Returns are discounted by {result.gamma:g} a step." * (result.gamma < 1)
        + f" The table leaves out the {untried:,} rarest actions." * bool(untried),
        panels=panels,
        columns=["Mean", f"Gain over {base}", *(f"At {level:.0%}" for level in _LEVELS), measure_text(measure)],
        rows=rows,
        changes=choices.changes() if is_comparable else [],
        departures=choices.departures(policy.task, obs) if is_comparable else [],
    )


def _figures(result: Estimate, measure: EpisodeRisk, has_gain: bool = True) -> list[Figure]:
    *quantiles, objective = _tail(result.returns, measure)
    if measure.name == "cvar":
        objective = _with(result.cvar(measure.level), result.cvar_interval(measure.level))
    gain = _with(result.gain, result.gain_interval) if has_gain else ("", "")
    return [_with(result.mean, result.interval), gain, *quantiles, objective]


def _tail(returns: Returns, measure: EpisodeRisk) -> list[Figure]:
    return [(number_text(own), "") for own in (*quantiles_of(returns, _LEVELS), objective_of(returns, measure).value)]


def _with(value: float, interval: tuple[float, float]) -> Figure:
    return number_text(value), " to ".join(map(number_text, interval))
