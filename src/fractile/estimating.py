"""`fractile.estimate`."""

import contextlib
import math
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Bool, Float

from fractile.envs.datasets import Dataset, Episode
from fractile.envs.fingerprints import Fingerprints
from fractile.errors import FractileError, warn
from fractile.estimation.basis import basis_of, description
from fractile.estimation.bounds import bounds_of, unflattered
from fractile.estimation.result import Estimate, verdict
from fractile.estimation.shadowing import Shadowed, player_of, shadowed
from fractile.estimation.stitching import EPISODES, replayed_returns, stitched_returns, with_mean
from fractile.estimation.support import unsupported_steps
from fractile.estimation.values import Fitted
from fractile.maths.risk import Risk
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.settings.fields import checked
from fractile.settings.flat import FIELDS
from fractile.spaces.task import Task

MOST_STEPS, _MOST_BYTES = 200_000, 2_000_000_000
_MOST_UNSUPPORTED, _FEWEST_EPISODES = 0.05, 20
_STRANGE = -2  # A logged action that the policy does not have.

Episodes = Bool[np.ndarray, " episode"]


def estimate(
    policy: Policy, dataset: str, *, gamma: float | None = None, risk: GivenRisk = None, episode_risk: str | None = None
) -> Estimate:
    """What the policy would return, from logs alone. It warns where they cannot support the answer.

    The result has `mean`, its `interval`, `quantiles(levels)`, `cvar(level)`, `logged_mean`, `gain_interval`,
    `unsupported` and `problems`.

    Args:
        policy: From `fractile.train` or `fractile.load`.
        dataset: A local Minari dataset. It may be the one that the policy learned from.
        gamma: The discount. By default 1 where most logged episodes terminate, and else the policy's own.
        risk: A risk measure, in place of the one used in training.
        episode_risk: Another level or goal, for a policy that was trained with one of that kind.
    """
    record = record_of(policy).aimed(episode_risk)
    result, *_ = estimated(record, record.risk(risk), dataset, gamma)
    if result.problems:
        warn(verdict(result), stacklevel=2)
    return result


def estimated(
    policy: PolicyRecord, risk: Risk, dataset: str, gamma: float | None
) -> tuple[Estimate, Shadowed, Episode]:
    gamma = None if gamma is None else checked("gamma", gamma, FIELDS["gamma"])
    (data := Dataset(dataset)).check_fits(policy.task, "the policy")
    task = replace(policy.task, masked=policy.task.masked or data.has_masks)
    learned = _learned_episodes(policy, data, task)
    logs, held_out = _read(data, task, ~learned & learned.any())
    log = shadowed(policy, risk, logs)
    ends_itself = log.cut[log.ends].mean() >= 0.5
    if gamma is None:
        gamma = 1.0 if ends_itself else policy.learner_settings.gamma
    # With no discount, the logs' longest length is a time limit, which is part of the task.
    onward, timed = gamma * ~(log.cut | ((gamma == 1) & (log.age == log.age.max()))), bool(ends_itself or gamma == 1)
    if not log.agrees.any():
        raise FractileError(f"The policy never does what {dataset} did, so those logs say nothing of it.")
    described = description(log, timed)
    of_logs = Fitted(log, basis_of(log, described, timed), onward, log.steps)
    fitted = (
        replace(of_logs, offset=len(onward)) if log.is_continuous else replace(of_logs, steps=log.steps[log.agrees])
    )
    logged, unsupported = _logged_returns(of_logs, gamma), unsupported_steps(log, fitted.basis)
    terms, doubt = fitted.terms(every := np.ones(len(logged), bool))
    bounds = bounds_of(terms, doubt, logged, every)
    if held_out.any():
        bounds = unflattered(bounds, bounds_of(fitted.terms(held_out).values, doubt, logged, held_out))
    if policy.episode_risk:  # Its tail is what matters, so its episodes are not reweighted unless they must be.
        returns = replayed_returns(fitted, timed, *player_of(policy, risk, logs, EPISODES))
        gains = logged.mean() + np.array(bounds.gain_interval)
        bounds = bounds._replace(mean=float(np.clip(np.clip(returns.mean(), *gains), *bounds.interval)))
    else:
        returns = stitched_returns(fitted, described, timed)
    count, problems = int(held_out.sum() or len(logged)), _coverage_problems(log, unsupported)
    if count < _FEWEST_EPISODES:
        problems.append(f"It rests on {count} episodes, and an interval needs {_FEWEST_EPISODES}. Log more.")
    elif np.ptp(bounds.interval) > max(np.ptp(logged), bounds.mean - logged.mean(), 1e-3 * abs(bounds.mean)) * 2:
        problems.append("Its interval is far wider than the range of the logged returns. Log more episodes.")
    if learned.all():
        problems.append("The policy learned from these very episodes, which flatters it. Train with held_out = 0.25.")
    result = Estimate(
        mean=bounds.mean,
        interval=bounds.interval,
        logged_mean=float(logged.mean()),
        gain_interval=bounds.gain_interval,
        unsupported=float(unsupported.mean()),
        departures=float(1 - log.agrees.mean()),
        problems=tuple(problems),
        gamma=gamma,
        episodes=count,
        learned_from=int(learned.sum()),
        returns=with_mean(returns, bounds.mean),
        logged_returns=logged,
    )
    return result, log, logs


def _learned_episodes(policy: PolicyRecord, data: Dataset, task: Task) -> Episodes:
    """A saved policy, or a run of format 1, has no fingerprints. Its dataset gives them, unless that has changed."""
    run, known = policy.run, policy.fingerprints
    if known is None and run.dataset:
        with contextlib.suppress(FractileError):
            if (own := Dataset(run.dataset)).slots(run.frame_stack) == policy.learner_settings.replay_capacity:
                known = Fingerprints.of(own, policy.task, run.held_out)
        if known is None and Path(run.dataset) == Path(data.id):
            return np.ones(data.episodes, bool)
        if known is None:
            warn(
                f"This policy has no record of the rows that it learned from, and {run.dataset} is gone or has "
                f"changed. The estimate holds only if {data.id} has none of those rows."
            )
    return np.zeros(data.episodes, bool) if known is None else known.found_in(data, task, _STRANGE)


def _read(data: Dataset, task: Task, held_out: Episodes) -> tuple[Episode, Episodes]:
    """As many episodes as are affordable, and which of them are held out. Those come first."""
    step_bytes = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in task.observations.leaves)
    affordable = max(1, data.episodes * min(MOST_STEPS, _MOST_BYTES // step_bytes) // data.transitions)
    order = np.random.default_rng(0).permutation(data.episodes)
    chosen = np.isin(np.arange(data.episodes), order[np.argsort(~held_out[order], kind="stable")][:affordable])
    parts = list(data.ticks(task, chosen, _STRANGE))
    held_out = held_out[chosen]
    if len(parts) == len(held_out):  # Truncations may have split a stored episode into several.
        held_out = np.repeat(held_out, [np.count_nonzero(ticks.restarted) for ticks, _ in parts])
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts), held_out


def _logged_returns(of_logs: Fitted, gamma: float) -> Float[np.ndarray, " episode"]:
    """The logs' own fitted value completes an episode that was cut short."""
    log = of_logs.log
    returns = np.bincount(log.episode, log.reward * gamma ** np.maximum(log.age - 1.0, 0))
    beyond = of_logs.onward[log.ends] * gamma ** (log.age[log.ends] - 1.0)
    return returns + beyond * of_logs.values()[log.ends] if beyond.any() else returns


def _coverage_problems(log: Shadowed, unsupported: Bool[np.ndarray, " step"]) -> list[str]:
    """One unknown step of every episode is enough, however long they are."""
    by_age = np.bincount(log.age[log.steps], unsupported) / len(log.starts)
    remedy = "so they do not show what would follow. Log some of those choices first."
    if unsupported.mean() > _MOST_UNSUPPORTED:
        return [f"They almost never make {unsupported.mean():.0%} of the policy's choices, {remedy}"]
    if by_age.max() > 0.25:
        return [f"They almost never make {by_age.max():.0%} of its choices at step {by_age.argmax() + 1}, {remedy}"]
    return []
