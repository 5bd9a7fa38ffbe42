"""`fractile.evaluate`."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fractile.config.settings.fields import Rule, checked, checked_number
from fractile.config.settings.flat import FIELDS, cleaned
from fractile.envs.no_env import NOTHING_TO_PLAY
from fractile.envs.reading import warn_of_absent_keys
from fractile.envs.source import Source
from fractile.envs.sources import open_source, stored_env, stored_wrappers
from fractile.errors import FractileError, printable, suggestion, warn
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.training.evaluation.result import Evaluation, scored
from fractile.training.evaluation.rollouts import Protocol, moves


def evaluate(
    policy: Policy,
    env: Any = None,
    episodes: int = 100,
    seed: int = 0,
    *,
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

    The result has `returns`, `lengths`, `mean`, its `interval`, `quantiles(levels)`, `cvar(level)`, `objective`,
    `infos`, `costs` and `limits`.

    Args:
        policy: From `fractile.train` or `fractile.load`.
        env: Anything that `fractile.train` takes. By default, the id that the policy was trained on.
        episodes: How many.
        seed: The same seed gives the same episodes.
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
    record = record_of(policy).aimed(episode_risk)
    episodes = checked_number("episodes", episodes, int, Rule("", 1, 10_000_000))
    protocol = protocol_for(record, seed, risk, epsilon, max_steps)
    given = {name: value for name, value in (("info_keys", info_keys), ("limits", limits)) if value is not None}
    run = replace(record.run, **cleaned(given))
    with source_for(record, EnvChoice(env, env_kwargs or {}, wrappers), copies=episodes > 1) as source:
        vector_env = source.evaluation_env(episodes, run)
        with contextlib.closing(vector_env):
            played = moves(record, vector_env, protocol, episodes)
            result = scored(record, played, episodes, run.info_keys, run.parsed_limits)
            given_keys = vector_env.given_keys()
    for key in set(run.cost_keys) - given_keys:
        advice = suggestion(key, sorted(given_keys))
        warn(f"limits has {printable(key)}, and no step gave that in its info, so it counts as 0. {advice}".strip())
    warn_of_absent_keys(run.info_keys, result.info_means())
    if result.cut_short:
        warn(f"{result.cut_short} of {episodes} episodes were cut short at max_steps = {protocol.max_steps:,}.")
    return result


def protocol_for(
    policy: PolicyRecord, seed: int, risk: GivenRisk = None, epsilon: float | None = None, max_steps: int | None = None
) -> Protocol:
    """How a policy is played: as its run was evaluated, except where the caller says otherwise."""
    run = policy.run
    return Protocol(
        checked("seed", seed, FIELDS["seed"]),
        policy.risk(risk),
        run.eval_epsilon if epsilon is None else checked("epsilon", epsilon, FIELDS["eval_epsilon"]),
        run.eval_max_steps if max_steps is None else checked("max_steps", max_steps, FIELDS["eval_max_steps"]),
    )


@dataclass(frozen=True)
class EnvChoice:
    """The environment to play a policy in. Anything left out is taken from its run."""

    env: Any = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[str] | None = None

    def resolved(self, policy: PolicyRecord) -> tuple[Any, dict[str, Any], Sequence[str]]:
        run = policy.run
        if self.env is None and run.dataset and not run.env:
            raise FractileError(NOTHING_TO_PLAY)
        env = stored_env(run.env) if self.env is None else self.env
        kwargs = (run.env_kwargs if isinstance(env, str) and env == run.env else {}) | self.kwargs
        if self.wrappers is not None:
            return env, kwargs, cleaned({"wrappers": self.wrappers})["wrappers"]
        wrappers = run.wrappers if isinstance(env, str) else ()
        return env, kwargs, stored_wrappers(wrappers) if policy.is_stored else wrappers


@contextlib.contextmanager
def source_for(policy: PolicyRecord, choice: EnvChoice, copies: bool = True) -> Iterator[Source]:
    """An environment that fits the policy."""
    with contextlib.closing(open_source(*choice.resolved(policy), copies and not policy.run.workers)) as source:
        policy.task.check_fits(source.task(policy.run), "the policy", "the environment")
        yield source
