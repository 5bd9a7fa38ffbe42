"""The page's comparison of a policy with a rule: both distributions, and where their choices differ."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from fractile.config.settings.risk import EpisodeRisk
from fractile.envs.action_names import action_names
from fractile.errors import FractileError, printable
from fractile.policies.players import Player
from fractile.policies.policy import Policy
from fractile.policies.record import PolicyRecord
from fractile.reports.page.details import Play
from fractile.reports.page.panels import Panel, svg_uri
from fractile.reports.page.trade import affordable_episodes, estimate_text
from fractile.reports.plots.style import styled_figure
from fractile.reports.plots.trade import bin_edges, draw_returns, measure_text
from fractile.reports.reading.records import Record
from fractile.reports.statistics.departures import Choices, Departure, amounts_as_choices
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.task import Task
from fractile.timestep import Action, Leaves
from fractile.training.evaluation.evaluate import playing_in, protocol_for, source_for, subject_of
from fractile.training.evaluation.objective import mean_of, objective_of
from fractile.training.evaluation.result import gain_text, scored
from fractile.training.evaluation.rollouts import Move, moves

_LEVELS = 0.05, 0.25
_WIDEST = 100
_MOST_DECISIONS, _MOST_NUMBERS = 20_000, 20_000_000


@dataclass(frozen=True)
class Against:
    base: str
    left_out: str = ""
    verdict: str = ""
    summary: str = ""
    panels: list[Panel] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[str, list[tuple[str, str]]]] = field(default_factory=list)
    changes: list[tuple[str, str, float]] = field(default_factory=list)
    departures: list[Departure] = field(default_factory=list)


def against(record: Record, play: Play) -> Against:
    base = "the other policy" if isinstance(play.against, Policy) else "the rule"
    try:
        return _compared(play.policy(record, play.learner or "active"), play, base)
    except FractileError as error:
        return Against(base, left_out=str(error))


def _compared(policy: PolicyRecord, play: Play, base: str) -> Against:
    other, run, protocol = subject_of(play.against), replace(policy.run, workers=0), protocol_for(policy, seed=0)
    with (
        source_for(policy, play.where, guests=True) as source,
        contextlib.closing(source.evaluation_env(_WIDEST, run)) as envs,
    ):
        ours, theirs = (playing_in(source, own, run) for own in (policy, other))
        episodes = affordable_episodes(moves(ours, envs, protocol))
        played = moves(theirs, envs, protocol_for(other, 0, max_steps=protocol.max_steps), episodes)
        rival = scored(policy, played, episodes)
        result = replace(scored(policy, moves(ours, envs, protocol, episodes), episodes), against=rival)
        obs, its, own = _decisions(moves(ours, envs, protocol), theirs.player(envs.num_envs), envs.task)
    if isinstance(spec := envs.task.actions, FactoredActions):
        choices = amounts_as_choices(spec, its, own)
    else:
        named = policy.run if not policy.task.is_of_a_table else replace(policy.run, action_names=())
        choices = Choices(its, own, [printable(name) for name in action_names(named, spec)])
    sides, panels = {base.capitalize(): rival.returns, "The policy": result.returns}, []
    measures = list(dict.fromkeys([*filter(None, [policy.episode_risk]), *(EpisodeRisk("cvar", at) for at in _LEVELS)]))
    for label, returns in sides.items():
        with styled_figure() as figure:
            draw_returns(figure.subplots(), returns, measures[0], bin_edges(list(sides.values())))
        panels.append(Panel(label, svg_uri(figure)))
    return Against(
        base,
        verdict=gain_text(result, base),
        summary=f"Both played the same seeds. Of {len(choices.ours):,} decisions in the policy's own play, {base} "
        f"would have made {np.mean(choices.theirs != choices.ours):.0%} otherwise.",
        panels=panels,
        columns=["Mean", *map(measure_text, measures)],
        rows=[
            (label, [*map(estimate_text, [mean_of(returns), *(objective_of(returns, own) for own in measures)])])
            for label, returns in sides.items()
        ],
        changes=choices.changes(),
        departures=choices.departures(envs.task, obs),
    )


def _decisions(played: Iterator[Move], other: Player, task: Task) -> tuple[Leaves, Action, Action]:
    """Observations in the policy's own play, with the other's actions there and the policy's."""
    room, found = min(_MOST_DECISIONS, _MOST_NUMBERS // sum(leaf.inputs for leaf in task.observations.leaves)), []
    for move in played:
        found.append(
            jax.tree.map(lambda own, at=move.live: own[at], (move.seen.obs, other.act(move.seen), move.action))
        )
        other.played(move.action)
        if (room := room - move.live.sum()) <= 0:
            break
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)
