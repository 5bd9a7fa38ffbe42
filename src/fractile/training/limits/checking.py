"""The check of a policy's limits, at the end of its run or for other bounds afterwards."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fractile.config.settings.flat import cleaned
from fractile.envs.source import Source
from fractile.errors import FractileError, LimitsNotMet
from fractile.policies.limit_check import LimitCheck
from fractile.policies.policy import Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.seeds import derived_seed
from fractile.system.deadline import Deadline
from fractile.training.evaluation.evaluate import EnvChoice, source_for
from fractile.training.evaluation.result import limit_check
from fractile.training.limits.fresh_play import FreshPlay
from fractile.training.limits.keys import check_gives_keys
from fractile.training.limits.search import checked_policy

_LEAST_SHARE, _MOST_SHARE = 0.5, 4  # Of the steps in training.
_ENOUGH_EVENTS, _ENOUGH_EPISODES = 200, 100  # For the search and the tests together.
_FEWEST_EVENTS, _UNTIMED_SHARE = 30, 0.25  # For one test, which may take that share of the steps whatever the time.


def meet_limits(
    policy: Policy,
    limits: Sequence[str],
    env: Any = None,
    *,
    episodes: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[str] | None = None,
) -> Policy:
    """The same network, aimed at other bounds and checked on fresh episodes, with no more training.

    Where the search finds none, and the policy's own check is within the new bounds, that policy is tested again on as
    many episodes. If none passes, it raises `fractile.LimitsNotMet`.

    Args:
        policy: One that was trained with limits on the same keys.
        limits: Such as ["outage<=0.02"]. A key that is left out keeps its bound.
        env: Anything that `fractile.train` takes. By default, the id that the policy was trained on.
        episodes: Those of the check. By default they follow from the length of the training.
        env_kwargs: For the environment's constructor. By default the run's own, if `env` is its id.
        wrappers: To put round an id, each as module:name. A loaded policy whose run had any needs them again.
    """
    record = record_of(policy)
    wanted = replace(record.run, **cleaned({"limits": limits, "check_episodes": episodes}))
    given, trained = ({(limit.key, limit.sign): limit for limit in run.parsed_limits} for run in (wanted, record.run))
    if unknown := [str(limit) for kind, limit in given.items() if kind not in trained]:
        known = " and ".join(record.run.limits) or "no limits"
        raise FractileError(f"This policy was trained with {known}, so it cannot aim at {unknown[0]}. Train with that.")
    run = replace(wanted, limits=tuple(map(str, (trained | given).values())), minutes=0.0)
    record = replace(record, settings=replace(record.settings, run=run))
    with source_for(record, EnvChoice(env, env_kwargs or {}, wrappers)) as source:
        check_gives_keys(source, run, "the environment")
        found = checked_on(source, record, None, Deadline())
        assert found.check is not None
        if found.check.failed and record.check and replace(record.check, limits=run.limits).met:
            with _fresh_play(source, record, Deadline(), purpose="again") as play:
                check = limit_check(record, play(record, record.check.episodes), is_final=True)
            found = replace(record, check=check) if check.met else found
    raise_unless_met(found.check, Policy(found), episodes_setting="episodes")
    return Policy(found)


def checked_on(
    source: Source,
    latest: PolicyRecord,
    earlier: PolicyRecord | None,
    deadline: Deadline,
    interrupted: Callable[[], bool] = lambda: False,
) -> PolicyRecord:
    with _fresh_play(source, latest, deadline, interrupted) as play:
        return checked_policy(latest, earlier, play)


def raise_unless_met(
    check: LimitCheck | None,
    nearest: Policy,
    kept: str = "",
    run: object = None,
    episodes_setting: str = "check_episodes",
) -> None:
    if check is not None and check.failed:
        raise LimitsNotMet(f"{check}\n{check.remedy(episodes_setting)} {kept}".strip(), nearest, run)


@contextlib.contextmanager
def _fresh_play(
    source: Source,
    policy: PolicyRecord,
    deadline: Deadline,
    interrupted: Callable[[], bool] = lambda: False,
    purpose: str = "limits",
) -> Iterator[FreshPlay]:
    run = policy.run
    seed = derived_seed(run.seed, purpose, policy.step, run.check_episodes, *run.limits)
    width = source.fixed_num_envs or source.affordable_envs(run.envs, 0.1 * deadline.left())
    with contextlib.closing(source.vector_env(width, run)) as envs:
        yield FreshPlay(envs, seed, *_steps_for(policy), deadline, interrupted)


def _steps_for(policy: PolicyRecord) -> tuple[float, float]:
    """Those of the whole check, and the least for a test. A rare cost may take more than the training did."""
    multipliers = policy.network.multipliers
    assert multipliers is not None
    rarest = max(size / abs(limit.bound) for size, limit in zip(multipliers.usual_sizes(), policy.limits))
    steps, episodes = (float(own) for own in multipliers.lengths)
    length = steps / episodes if episodes else math.inf
    enough = max(_ENOUGH_EPISODES, _ENOUGH_EVENTS * rarest) * length
    least = _MOST_SHARE if policy.run.minutes else _LEAST_SHARE
    whole = min(max(enough, least * policy.step), _MOST_SHARE * policy.step)
    return whole, min(_FEWEST_EVENTS * rarest * length, _UNTIMED_SHARE * policy.step)
