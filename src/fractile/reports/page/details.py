"""The page's section for one run: what its policies predict, and how its learning went."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fractile.config.agent_spec import Agent
from fractile.config.settings.learner import LOSSES_OF_TWO_LEARNERS
from fractile.errors import FractileError
from fractile.maths.risk import MEAN
from fractile.networks.implicit_heads import ProposedHead
from fractile.policies.calibration import calibration_of
from fractile.policies.caveats import level_caveats, return_caveats, source_caveats
from fractile.policies.policy import record_of
from fractile.policies.record import PolicyRecord
from fractile.reports.page.panels import Panel, curve_panel, png_uri, svg_uri
from fractile.reports.playing.cameras import Camera, fitted, rendering_source
from fractile.reports.playing.forecasts import CHECKED_LEVELS, MAX_SHOWN_ACTIONS, head_label, return_label
from fractile.reports.playing.rollouts import KeyState, Rollouts, play_rollouts, rollout_env
from fractile.reports.plots.calibration import draw_episodes, draw_reliability, draw_values
from fractile.reports.plots.distributions import DistributionChart, chart_height, draw_fractions
from fractile.reports.plots.style import MUTED, PANEL_INCHES, add_legend, counted, number_text, styled_figure
from fractile.reports.reading.records import Record
from fractile.reports.statistics.calibration import SLACK, Calibration
from fractile.reports.statistics.curves import EVALUATION, Line
from fractile.seeds import derived_seed
from fractile.training.evaluation.evaluate import EnvChoice
from fractile.training.storage.load import load
from fractile.training.storage.logs import metric_prefix

_SCENE_PIXELS = 300
_LOSS_CAPTIONS = {
    "loss/fraction": "Only its gradient has a meaning. It is not an error, and need not fall.",
    "loss/fraction_entropy": "Highest where the fractions are even.",
    "loss/actor": "Minus the critics' score of the actor's draws, with the entropy bonus. It is not an error.",
    "loss/entropy": "How far the draws' entropy lies from the wanted one.",
    "loss/total": "The weighted sum of the terms.",
}


@dataclass(frozen=True)
class Play:
    """How the stored policies are played."""

    learner: str | None = None  # None: each that the run has.
    best: bool | None = None
    agent: Agent | None = None
    where: EnvChoice = field(default_factory=EnvChoice)
    against: Any = None  # A rule or a policy to compare each with.

    def policy(self, record: Record, learner: str) -> PolicyRecord:
        assert record.folder is not None
        agent = self.agent if record.parts else None
        return record_of(load(record.folder.path, learner=learner, best=self.best, agent=agent))


class State(NamedTuple):
    key_state: KeyState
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
    fitted: str = ""  # What the run says of its forecaster.
    comparison: list[tuple[str, ...]] = field(default_factory=list)  # The forecaster's figures, and the head's.
    head_calibration: list[Panel] = field(default_factory=list)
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
    has_logs_alone = record.own_logs and not (record.settings.run.env or play.where.env)
    predictions = [] if has_logs_alone else [_predictions(record, learner, play) for learner in learners]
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
    panels += curve_panel(
        "Held-out error",
        lines[:1],
        "held_out/ratio",
        caption="Over that of the other episodes. A rise shows overfitting.",
    )
    panels += curve_panel("Value", lines, "value", caption="Of the best action, over states from the replay.")
    panels += curve_panel("Temperature", lines, "temperature", caption="The weight of the actor's entropy bonus.")
    if "head" in record.parts or any(settings.head != "scalar" for settings in record.settings.learners.values()):
        panels += curve_panel("Variance of the return", lines, "variance/mean", caption="Over all actions there.")
        panels += curve_panel(
            "Standard deviation of the return", lines, "std/mean", caption="The root of that variance."
        )
    return panels


def _predictions(record: Record, learner: str, play: Play) -> Predictions:
    try:
        policy = play.policy(record, learner)
        with (
            rendering_source(policy, play.where) as source,
            contextlib.closing(rollout_env(policy, source)) as vector_env,
        ):
            rollouts, camera = play_rollouts(policy, vector_env), Camera(policy, vector_env)
            states = [_state(policy, rollouts, key_state, camera) for key_state in rollouts.key_states]
    except FractileError as error:
        return Predictions(learner, left_out=str(error))
    episodes = rollouts.calibration.episodes
    summary = (
        f"The {'best ' if play.best else ''}policy, from step {policy.step:,}, played "
        f"{counted(len(episodes), 'new episode')} of {play.where.env or record.settings.run.env}"
        f"{f' by the risk measure {rollouts.protocol.risk}' * (rollouts.protocol.risk != MEAN)}."
        + f" An action's score is {policy.score_meaning(rollouts.protocol.risk)}."
        * (not policy.maximises_mean(rollouts.protocol.risk))
    )
    shown = Predictions(learner, summary=summary, states=states, notes=_caveats(policy, rollouts))
    if policy.task.is_factored:
        shown.summary += " Each distribution is of the action taken."
    if (actions := rollouts.key_states[0].state_forecast.actions) > MAX_SHOWN_ACTIONS:
        shown.summary += f" The best {MAX_SHOWN_ACTIONS} of its {actions:,} actions are shown at each state."
    shown.facts, shown.fitted = _facts(rollouts), str(calibration_of(policy.forecaster) or "")
    shown.calibration = _calibration(rollouts.calibration, return_label(policy), rollouts.mean_only)
    if head := rollouts.head_calibration:
        mean_only = len(rollouts.key_states[0].state_forecast.chosen_atoms[0]) == 1
        shown.head_calibration = _calibration(head, head_label(policy), mean_only)
        shown.comparison = _comparison({"The forecaster": rollouts.calibration, "The agent's own head": head})
    if isinstance(policy.head, ProposedHead):
        shown.fractions = [_fractions(policy, key_state) for key_state in rollouts.key_states]
    return shown


def _state(policy: PolicyRecord, rollouts: Rollouts, key_state: KeyState, camera: Camera) -> State:
    seed = derived_seed(rollouts.protocol.seed, "episode", key_state.episode)
    scene = camera.picture_after(seed, rollouts.actions[key_state.episode][: key_state.step], key_state.obs)
    with styled_figure(4.8, chart_height(key_state.state_forecast)) as figure:
        DistributionChart(figure, [key_state.state_forecast], return_label(policy)).show(key_state.state_forecast)
    return State(key_state, png_uri(fitted(scene, _SCENE_PIXELS, _SCENE_PIXELS)), svg_uri(figure))


def _fractions(policy: PolicyRecord, key_state: KeyState) -> Panel:
    with styled_figure(3.2, 2.4) as figure:
        draw_fractions(figure.subplots(), key_state.state_forecast, head_label(policy))
    return Panel(key_state.title, svg_uri(figure))


def _comparison(calibrations: dict[str, Calibration]) -> list[tuple[str, ...]]:
    return [
        (name, f"{own.share_within(0.05, 0.95):.0%}", number_text(own.mean_width(0.05, 0.95)), number_text(own.loss()))
        for name, own in calibrations.items()
        if len(own.checked()[0])
    ]


def _calibration(calibration: Calibration, label: str, mean_only: bool) -> list[Panel]:
    def panel(title: str, caption: str, draw: Any, *arguments: Any) -> Panel:
        with styled_figure(PANEL_INCHES[0], PANEL_INCHES[1] + 0.5) as figure:
            add_legend(figure, draw(figure.subplots(), calibration, *arguments), columns=2)
        return Panel(title, svg_uri(figure), caption)

    caption = "For the action taken. A state that is left out has no dot."
    panels = [panel("Along an episode", caption, draw_episodes, label, mean_only)]
    if len(calibration.checked()[0]):
        panels.append(panel("Means", "Below the line, the policy expected too much.", draw_values))
        if not mean_only:
            caption = "Above the line, the quantiles are too high. A flatter curve means too narrow a distribution."
            panels.append(panel("Quantiles", caption, draw_reliability))
    return panels


def _facts(rollouts: Rollouts) -> list[tuple[str, str]]:
    returns, values, _ = rollouts.calibration.checked()
    if not len(returns):
        return []
    total = sum(map(len, rollouts.calibration.returns))
    facts = [
        (number_text(values.mean()), "predicted, on average"),
        (number_text(returns.mean()), "followed, on average"),
    ]
    if not rollouts.mean_only:
        facts.append((f"{rollouts.calibration.share_within(0.1, 0.9):.0%}", "fell in the predicted 10% to 90%"))
    return [*facts, (f"{len(returns):,}", f"of {counted(total, 'state')} checked")]


def _caveats(policy: PolicyRecord, rollouts: Rollouts) -> list[str]:
    settings, calibration = policy.learner_settings, rollouts.calibration
    of_levels = level_caveats(policy, CHECKED_LEVELS.tolist(), rollouts.outermost_levels)
    notes = list((source_caveats(policy) | return_caveats(policy) | of_levels).values())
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
            f"Each target copy lets the head's values see {counted(settings.n_step, 'step')} further, so they now see "
            f"about {counted(reach, 'step')} ahead. Later rewards carry {unseen:.0%} of the discount, and are missing."
        )
    return notes


def _reach(policy: PolicyRecord) -> int | None:
    """How far ahead bootstrapping has carried rewards, where that can be known."""
    run, settings = policy.run, policy.learner_settings
    if not settings.target_period_steps or settings.loss in ("mc_return", *LOSSES_OF_TWO_LEARNERS) or run.init_from:
        return None
    if settings.polyak or policy.has_own("target") or policy.has_own("target_update"):
        return None
    return settings.n_step * (1 + max(0, policy.step - run.warmup_steps) // settings.target_period_steps)
