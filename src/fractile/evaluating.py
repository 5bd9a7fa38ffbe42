"""`fractile.evaluate`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from fractile.envs.sources import Source, open_source, stored_env
from fractile.errors import warn
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.runs.rollouts import Evaluation, Protocol, moves, scored
from fractile.settings.fields import Rule, checked, checked_number
from fractile.settings.flat import FIELDS


def evaluate(
    policy: Policy,
    env: Any = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    risk: GivenRisk = None,
    epsilon: float | None = None,
    max_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> Evaluation:
    """Plays whole episodes, each from a seed of its own. The result has `returns`, `lengths` and `mean`.

    Args:
        policy: From `fractile.train` or `fractile.load`.
        env: Anything that `fractile.train` takes. By default, the id that the policy was trained on.
        episodes: How many.
        seed: The same seed gives the same episodes.
        risk: A risk measure, in place of the one used in training.
        epsilon: The chance of a random action. By default, the run's `eval_epsilon`.
        max_steps: Where an episode is cut short. By default, the run's `eval_max_steps`.
        env_kwargs: For the environment's constructor. By default the run's own, if `env` is its id.
    """
    record, episodes = record_of(policy), checked_number("episodes", episodes, int, Rule("", 1, 10_000_000))
    protocol = protocol_for(record, seed, risk, epsilon, max_steps)
    with source_for(record, env, env_kwargs) as source:
        vector_env = source.evaluation_env(episodes, record.run)
        with contextlib.closing(vector_env):
            result = scored(moves(record, vector_env, protocol, episodes), episodes)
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


@contextlib.contextmanager
def source_for(policy: PolicyRecord, env: Any = None, env_kwargs: dict[str, Any] | None = None) -> Iterator[Source]:
    """An environment that fits the policy: the one given, or else its run's."""
    run = policy.run
    env = stored_env(run.env) if env is None else env
    own_kwargs = run.env_kwargs if isinstance(env, str) and env == run.env else {}
    with contextlib.closing(open_source(env, own_kwargs | (env_kwargs or {}))) as source:
        policy.task.check_fits(source.task(run), "the policy", "the environment")
        yield source
