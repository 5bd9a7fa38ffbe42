"""The public plots."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure

from fractile.config.settings.fields import Rule, checked_number
from fractile.errors import FractileError, Location, suggestion, warn
from fractile.networks.implicit_heads import ProposedHead
from fractile.policies.inputs import checked_mask, checked_stacks
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.reports.playing.forecasts import Predictor, StateForecast, head_label, return_label
from fractile.reports.playing.rollouts import play_rollouts, rollout_env
from fractile.reports.plots.calibration import draw_episodes, draw_reliability, draw_values
from fractile.reports.plots.curves import BY, draw_baselines, draw_curves
from fractile.reports.plots.distributions import DistributionChart, chart_height, draw_fractions
from fractile.reports.plots.fonts import drawable
from fractile.reports.plots.style import add_legend, styled_figure
from fractile.reports.reading.baselines import Baselines
from fractile.reports.reading.records import by_environment, groups_of, read_records
from fractile.reports.statistics.curves import EVALUATION, MAX_LINES, lines_of
from fractile.training.evaluation.evaluate import EnvChoice, protocol_for, source_for
from fractile.training.train import Run

_COLUMNS = 3
_LEGEND_ROW_INCHES = 0.18


def plot_curves(
    runs: Run | Location | Iterable[Run | Location],
    metric: str = EVALUATION,
    *,
    by: str = "steps",
    baseline: Location | None = None,
) -> Figure:
    """A metric of the log, with a panel for each environment and a line for each group of seeds and each learner.

    A line is the interquartile mean over the seeds, and its band is a 95% bootstrap interval. A single run's
    evaluations have the interval of their episodes' mean.

    Args:
        runs: Run folders, folders of them, or what `fractile.train` returned.
        metric: Any name in the log, such as "train/return", "loss/total" or "tandem/disagreement".
        by: "steps" or "time".
        baseline: A table of published scores, to draw with returns by steps.
    """
    if by not in BY:
        raise FractileError(f'by is "steps" or "time", not {by!r}.')
    if baseline and (by != "steps" or not metric.endswith("/return")):
        raise FractileError('Baselines are drawn with "eval/return" or "train/return", by steps. Change metric or by.')
    records, unread = read_records(runs)
    for problem in unread:
        warn(f"A run is left out. {problem}")
    if metric not in (logged := {name for record in records for name in record.log}):
        advice = suggestion(metric, sorted(logged)) if logged else "Their logs are still empty."
        raise FractileError(f"These runs have not logged {metric!r}. {advice}")
    baselines, environments = Baselines(baseline) if baseline else None, by_environment(records)
    columns, rows = min(len(environments), _COLUMNS), math.ceil(len(environments) / _COLUMNS)
    with styled_figure(5.2 * columns, 3.6 * rows) as figure:
        for panel, (title, share) in zip(figure.subfigures(rows, columns, squeeze=False).flat, environments.items()):
            axes, lines, env = panel.subplots(), lines_of(groups_of(share)), share[0].settings.run.env
            if len(lines) > MAX_LINES:
                warn(f"{title} has {len(lines)} lines, and only the best {MAX_LINES} are drawn.")
            entries = draw_curves(axes, lines, metric, by)
            if baselines and entries:
                if not (published := draw_baselines(axes, baselines.of(env), metric)):
                    warn(f"{baseline} has no score for {title} that goes with {metric}.")
                entries += published
            axes.set(title=drawable(title), ylabel=drawable(metric))
            if entries:
                add_legend(panel, entries)
                figure.set_figheight(max(figure.get_figheight(), rows * (3.6 + _LEGEND_ROW_INCHES * len(entries))))
    return figure


def plot_distributions(policy: Policy, obs: Any, mask: Any = None, *, risk: GivenRisk = None) -> Figure:
    """Each action's return distribution at one observation, beside bars of its value, variance and deviation.

    `obs`, `mask` and `risk` are as for `policy.act`, whose choice is marked.
    """
    record = record_of(policy)
    state_forecast = _state_forecast(record, obs, mask, risk)
    with styled_figure(6, chart_height(state_forecast)) as figure:
        DistributionChart(figure, [state_forecast], return_label(record)).show(state_forecast)
    return figure


def plot_fractions(policy: Policy, obs: Any, mask: Any = None) -> Figure:
    """The levels that an FQF policy proposes at one observation, under the chosen action's quantile function."""
    record = record_of(policy)
    state_forecast = _state_forecast(record, obs, mask, None)
    if not isinstance(record.head, ProposedHead):
        head = "a head of your own" if record.has_own("head") else f"the {record.learner_settings.head} head"
        raise FractileError(f"Only FQF proposes fractions, and this policy has {head}. Train the fqf agent.")
    with styled_figure(5.2, 3.4) as figure:
        draw_fractions(figure.subplots(), state_forecast, head_label(record))
    return figure


def plot_calibration(
    policy: Policy,
    env: Any = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[str] | None = None,
) -> Figure:
    """Plays episodes, and sets the predicted quantiles against the discounted returns that followed.

    The arguments are as for `fractile.evaluate`. Without `episodes`, it plays more where they are short.
    """
    protocol_for(record := record_of(policy), seed)
    if episodes is not None:
        episodes = checked_number("episodes", episodes, int, Rule("", 1, 10_000))
    with (
        source_for(record, EnvChoice(env, env_kwargs or {}, wrappers)) as source,
        contextlib.closing(rollout_env(record, source, episodes)) as vector_env,
    ):
        rollouts = play_rollouts(record, vector_env, seed, episodes)
    calibration = rollouts.calibration
    if not len(calibration.checked()[0]):
        raise FractileError(calibration.why_nothing_counts())
    if calibration.favours_endings:
        warn(calibration.why_it_favours_endings())
    count = 2 if rollouts.mean_only else 3
    with styled_figure(4 * count, 3.5) as figure:
        first, *others = figure.subfigures(1, count, squeeze=False)[0]
        add_legend(first, draw_episodes(first.subplots(), calibration, return_label(record), rollouts.mean_only), 2)
        for panel, draw in zip(others, (draw_values, draw_reliability)):
            add_legend(panel, draw(panel.subplots(), calibration), 2)
    return figure


def _state_forecast(policy: PolicyRecord, obs: Any, mask: Any, risk: GivenRisk) -> StateForecast:
    stacks, batched = checked_stacks(policy.task, obs, policy.run.frame_stack)
    if batched:
        raise FractileError(f"A plot takes one observation, and this is a batch of {len(stacks[0])}.")
    legal = checked_mask(policy.task, obs, stacks, mask, batched)
    taken, predictor = policy.choose(stacks, legal, policy.risk(risk)), Predictor(policy, policy.risk(risk))
    return predictor.state_forecast(predictor(policy.at_start(stacks, legal), taken), 0, taken[0], legal)
