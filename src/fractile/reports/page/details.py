"""The page's section for one run: what its policies predict, and how its learning went."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fractile.agents.policy import Policy
from fractile.agents.probe import metric_prefix
from fractile.blueprint import Agent
from fractile.errors import FractileError
from fractile.loading import load
from fractile.reports.calibration import SLACK
from fractile.reports.calibration_plots import draw_episodes, draw_reliability, draw_values
from fractile.reports.cameras import Camera, fitted, rendering_source
from fractile.reports.curves import EVALUATION, Line
from fractile.reports.forecasts import CHECKED_LEVELS, MAX_SHOWN_ACTIONS, return_label
from fractile.reports.outlook_plots import OutlookChart, chart_height, draw_fractions
from fractile.reports.page.panels import Panel, curve_panel, png_uri, svg_uri
from fractile.reports.records import Record
from fractile.reports.style import MUTED, PANEL_INCHES, add_legend, counted, number_text, styled_figure
from fractile.reports.trials import Moment, Trial, play_trial, trial_bank
from fractile.seeds import derived_seed
from fractile.settings.learner import LOSSES_OF_TWO_LEARNERS

_SCENE_PIXELS = 300
_LOSS_CAPTIONS = {
    "loss/fraction": "Only its gradient has a meaning. It is not an error, and need not fall.",
    "loss/fraction_entropy": "Highest where the fractions are even.",
    "loss/total": "The weighted sum of the terms.",
}


@dataclass(frozen=True)
class Play:
    """How the stored policies are played."""

    learner: str | None = None  # None: each that the run has.
    best: bool = False
    agent: Agent | None = None
    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)


class State(NamedTuple):
    moment: Moment
    scene: str
    chart: str


@dataclass
class Predictions:
    """Of one learner."""

    learner: str
    left_out: str = ""
    summary: str = ""
    states: list[State] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    calibration: list[Panel] = field(default_factory=list)
    fractions: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Details:
    record: Record
    predictions: list[Predictions]
    tandem: list[Panel]
    losses: list[Panel]


def details(record: Record, play: Play) -> Details:
    lines = [Line(learner, [record], learner) for learner in record.settings.learners]
    learners = [play.learner] if play.learner else list(record.settings.learners)
    predictions = [_predictions(record, learner, play) for learner in learners]
    return Details(record, predictions, _tandem(lines) if len(lines) > 1 else [], _losses(record, lines))


def _tandem(lines: list[Line]) -> list[Panel]:
    pair = [replace(lines[0], colour=MUTED)]
    return [
        *curve_panel("Evaluation return", lines, EVALUATION),
        *curve_panel("Disagreement", pair, "tandem/disagreement", caption="The share of states where choices differ."),
        *curve_panel("Overestimation", pair, "tandem/overestimation", caption="The passive value less the active one."),
    ]


def _losses(record: Record, lines: list[Line]) -> list[Panel]:
    own = [[name.removeprefix(metric_prefix(line.learner)) for name in record.log] for line in lines]
    losses = list(dict.fromkeys(name for names in own for name in names if name.startswith("loss/")))
    if len(losses) == 2:  # The total of one term says nothing more.
        losses = [name for name in losses if name != "loss/total"]
    panels = [
        panel for name in losses for panel in curve_panel(name, lines, name, caption=_LOSS_CAPTIONS.get(name, ""))
    ]
    panels += curve_panel("Value", lines, "value", caption="Of the best action, over states from the replay.")
    if any(settings.head != "scalar" for settings in record.settings.learners.values()):
        panels += curve_panel("Variance of the return", lines, "variance/mean", caption="Over all actions there.")
    return panels


def _predictions(record: Record, learner: str, play: Play) -> Predictions:
    assert record.folder is not None
    try:
        policy = load(record.folder.path, learner=learner, best=play.best, agent=play.agent if record.parts else None)
        with (
            rendering_source(policy, play.env, play.env_kwargs) as source,
            contextlib.closing(trial_bank(policy, source)) as bank,
        ):
            trial, camera = play_trial(policy, bank), Camera(policy, bank)
            states = [_state(policy, trial, moment, camera) for moment in trial.moments]
    except FractileError as error:
        return Predictions(learner, left_out=str(error))
    episodes = trial.calibration.episodes
    summary = (
        f"The {'best' if play.best else 'latest'} policy, from step {policy._step:,}, played "
        f"{counted(len(episodes), 'new episode')} of {play.env or record.settings.run.env}"
        f"{f' by the risk measure {trial.protocol.risk}' * (trial.protocol.risk.name != 'mean')}."
    )
    shown = Predictions(learner, summary=summary, states=states, notes=_caveats(policy, trial))
    if (actions := trial.moments[0].outlook.actions) > MAX_SHOWN_ACTIONS:
        shown.summary += f" The best {MAX_SHOWN_ACTIONS} of its {actions:,} actions are shown at each state."
    shown.facts, shown.calibration = _facts(trial), _calibration(policy, trial)
    if policy._architecture.settings.head == "proposed" and "head" not in record.parts:
        shown.fractions = [_fractions(policy, moment) for moment in trial.moments]
    return shown


def _state(policy: Policy, trial: Trial, moment: Moment, camera: Camera) -> State:
    seed = derived_seed(trial.protocol.seed, "episode", moment.episode)
    scene = camera.picture_after(seed, trial.actions[moment.episode][: moment.step], moment.obs)
    with styled_figure(4.2, chart_height(moment.outlook)) as figure:
        OutlookChart(figure, [moment.outlook], return_label(policy)).show(moment.outlook)
    return State(moment, png_uri(fitted(scene, _SCENE_PIXELS, _SCENE_PIXELS)), svg_uri(figure))


def _fractions(policy: Policy, moment: Moment) -> Panel:
    with styled_figure(3.2, 2.4) as figure:
        draw_fractions(figure.subplots(), moment.outlook, return_label(policy))
    return Panel(moment.title, svg_uri(figure))


def _calibration(policy: Policy, trial: Trial) -> list[Panel]:
    calibration = trial.calibration

    def panel(title: str, caption: str, draw: Any, *arguments: Any) -> Panel:
        with styled_figure(PANEL_INCHES[0], PANEL_INCHES[1] + 0.5) as figure:
            add_legend(figure, draw(figure.subplots(), calibration, *arguments), columns=2)
        return Panel(title, svg_uri(figure), caption)

    caption = "For the action taken. A state that is left out has no dot."
    panels = [panel("Along an episode", caption, draw_episodes, return_label(policy), trial.mean_only)]
    if len(calibration.checked()[0]):
        panels.append(panel("Means", "Below the line, the policy expected too much.", draw_values))
        if not trial.mean_only:
            caption = "Above the line, the quantiles are too high. A flatter curve means too narrow a distribution."
            panels.append(panel("Quantiles", caption, draw_reliability))
    return panels


def _facts(trial: Trial) -> list[tuple[str, str]]:
    returns, values, _ = trial.calibration.checked()
    if not len(returns):
        return []
    total = sum(map(len, trial.calibration.returns))
    facts = [
        (number_text(values.mean()), "predicted, on average"),
        (number_text(returns.mean()), "followed, on average"),
    ]
    if not trial.mean_only:
        facts.append((f"{trial.calibration.share_within(0.1, 0.9):.0%}", "fell in the predicted 10% to 90%"))
    return [*facts, (f"{len(returns):,}", f"of {counted(total, 'state')} checked")]


def _caveats(policy: Policy, trial: Trial) -> list[str]:
    settings, calibration = policy._architecture.settings, trial.calibration
    notes = list(policy._caveats(CHECKED_LEVELS.tolist(), trial.outermost_levels).values())
    if not len(calibration.checked()[0]):
        notes.append(calibration.why_nothing_counts())
    elif calibration.favours_endings:
        notes.append(calibration.why_it_favours_endings())
    elif calibration.truncated:
        notes.append(
            f"{calibration.truncated} of {len(calibration.episodes)} episodes were truncated. States within "
            f"{calibration.horizon:,} steps of that limit are left out, since too much of their return lies beyond it."
        )
    reach, longest = _reach(policy), max(map(len, calibration.returns))
    if reach and reach < longest and (unseen := settings.gamma**reach) > 2 * SLACK:
        notes.append(
            f"Each target copy lets the values see {counted(settings.n_step, 'step')} further, so they now see about "
            f"{counted(reach, 'step')} ahead. Later rewards carry {unseen:.0%} of the discount and are not in them yet."
        )
    return notes


def _reach(policy: Policy) -> int | None:
    """How far ahead bootstrapping has carried rewards, where that can be known."""
    run, settings = policy._settings.run, policy._architecture.settings
    if not settings.target_period_steps or settings.loss in ("mc_return", *LOSSES_OF_TWO_LEARNERS) or run.init_from:
        return None
    return settings.n_step * (1 + max(0, policy._step - run.warmup_steps) // settings.target_period_steps)
