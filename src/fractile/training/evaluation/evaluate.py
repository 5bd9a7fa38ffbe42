"""`fractile.evaluate`."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fractile.config.settings import fields
from fractile.config.settings.fields import checked, checked_number
from fractile.config.settings.flat import FIELDS, cleaned
from fractile.config.settings.run import RunSettings
from fractile.envs.no_env import NOTHING_TO_PLAY
from fractile.envs.reading import warn_of_absent_keys
from fractile.envs.source import Source
from fractile.envs.sources import open_source, stored_env, stored_wrappers
from fractile.errors import FractileError, printable, suggestion, warn
from fractile.maths.risk import MEAN
from fractile.policies.players import Guest
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.policies.rules import Rule
from fractile.training.evaluation.result import Evaluation, scored
from fractile.training.evaluation.rollouts import Protocol, moves

_NO_RISK = "A rule chooses for itself, so it takes no risk measure. Read the result's cvar."


def evaluate(
    policy: Any,
    env: Any = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    against: Any = None,
    risk: GivenRisk = None,
    episode_risk: str | None = None,
    epsilon: float | None = None,
    max_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[str] | None = None,
    info_keys: Sequence[str] | None = None,
    limits: Sequence[str] | None = None,
) -> Evaluation:
    """Plays whole episodes, each from a seed of its own.

    Args:
        policy: From `fractile.train` or `fractile.load`. Or a rule: a function from one observation to an action.
        env: Anything that `fractile.train` takes. By default, the id that the policy was trained on.
        episodes: How many.
        seed: The same seed gives the same episodes.
        against: Another policy or rule, to play the same episodes.
        risk: A risk measure, in place of the one used in training.
        episode_risk: Another level or goal, for a policy that was trained with one of that kind.
        epsilon: The chance of a random action. By default, the run's `eval_epsilon`.
        max_steps: Where an episode is cut short. By default, the run's `eval_max_steps`.
        env_kwargs: For the environment's constructor. By default the run's own, if `env` is its id.
        wrappers: To put round an id, each as module:name. A loaded policy whose run had any needs them again.
        info_keys: Numbers to take from `info` as each episode ends. By default, the run's own.
        limits: The costs to measure, such as ["outage<=0.05"], for any policy. By default, the run's own. They do not
            change the policy, as `fractile.meet_limits` does.
    """
    subject, other = subject_of(policy, episode_risk), None if against is None else subject_of(against)
    if isinstance(subject, Rule) and risk is not None:
        raise FractileError(_NO_RISK)
    record = next((own for own in (subject, other) if isinstance(own, PolicyRecord)), None)
    episodes = checked_number("episodes", episodes, int, fields.Rule("", 1, 10_000_000))
    protocol = protocol_for(
        subject, seed, risk, epsilon, record.run.eval_max_steps if record and max_steps is None else max_steps
    )
    given = {name: value for name, value in (("info_keys", info_keys), ("limits", limits)) if value is not None}
    run = replace(record.run if record else RunSettings(), **cleaned(given))
    with source_for(record, EnvChoice(env, env_kwargs or {}, wrappers), episodes > 1, guests=True) as source:
        sides = [(playing_in(source, subject, run), protocol)]
        if other is not None:
            sides.append((playing_in(source, other, run), protocol_for(other, seed, None, epsilon, protocol.max_steps)))
        with contextlib.closing(source.evaluation_env(episodes, run)) as envs:
            result, *others = (
                scored(record, moves(side, envs, own, episodes), episodes, run.info_keys, run.parsed_limits)
                for side, own in sides
            )
            given_keys = envs.given_keys()
    for key in set(run.cost_keys) - given_keys:
        advice = suggestion(key, sorted(given_keys))
        warn(f"limits has {printable(key)}, and no step gave that in its info, so it counts as 0. {advice}".strip())
    warn_of_absent_keys(run.info_keys, result.info_means())
    if cut_short := max(own.cut_short for own in (result, *others)):
        warn(f"{cut_short} of {episodes} episodes were cut short at max_steps = {protocol.max_steps:,}.")
    return replace(result, against=next(iter(others), None))


def subject_of(given: Any, episode_risk: str | None = None) -> PolicyRecord | Rule:
    if isinstance(given, Policy):
        return record_of(given).aimed(episode_risk)
    if episode_risk is not None:
        raise FractileError(_NO_RISK)
    return Rule(given)


def playing_in(source: Source, subject: PolicyRecord | Rule, run: RunSettings) -> PolicyRecord | Guest:
    task = source.task(run)
    if isinstance(subject, Rule) or subject.task.is_of_a_table:
        return Guest(subject, task, source.spaces(run)[0])
    subject.task.check_fits(task, "the policy", "the environment")
    return subject


def protocol_for(
    policy: PolicyRecord | Rule,
    seed: int,
    risk: GivenRisk = None,
    epsilon: float | None = None,
    max_steps: int | None = None,
) -> Protocol:
    """How a policy is played: as its run was evaluated, except where the caller says otherwise."""
    run, measure = (RunSettings(), MEAN) if isinstance(policy, Rule) else (policy.run, policy.risk(risk))
    return Protocol(
        checked("seed", seed, FIELDS["seed"]),
        measure,
        run.eval_epsilon if epsilon is None else checked("epsilon", epsilon, FIELDS["eval_epsilon"]),
        run.eval_max_steps if max_steps is None else checked("max_steps", max_steps, FIELDS["eval_max_steps"]),
    )


@dataclass(frozen=True)
class EnvChoice:
    """The environment to play a policy in. Anything left out is taken from its run."""

    env: Any = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[str] | None = None

    def resolved(self, policy: PolicyRecord | None) -> tuple[Any, dict[str, Any], Sequence[str]]:
        run = policy.run if policy else RunSettings()
        if self.env is None and policy is None:
            raise FractileError("A rule has no environment of its own. Give one, with --env or as env=... in Python.")
        if self.env is None and run.is_offline and not run.env:
            raise FractileError(NOTHING_TO_PLAY)
        env = stored_env(run.env) if self.env is None else self.env
        kwargs = (run.env_kwargs if isinstance(env, str) and env == run.env else {}) | self.kwargs
        if self.wrappers is not None:
            return env, kwargs, cleaned({"wrappers": self.wrappers})["wrappers"]
        wrappers = run.wrappers if isinstance(env, str) else ()
        return env, kwargs, stored_wrappers(wrappers) if policy and policy.is_stored else wrappers


@contextlib.contextmanager
def source_for(
    policy: PolicyRecord | None, choice: EnvChoice, copies: bool = True, guests: bool = False
) -> Iterator[Source]:
    """An environment that fits the policy. With `guests`, the caller finds that out from `playing_in`."""
    copies = copies and not (policy and policy.run.workers)
    with contextlib.closing(open_source(*choice.resolved(policy), copies)) as source:
        if policy and not guests:
            policy.task.check_fits(source.task(policy.run), "the policy", "the environment")
        yield source
