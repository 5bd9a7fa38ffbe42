"""The result of an evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import Float, Int

from fractile.config.settings.limits import Limit
from fractile.envs.reading import logged_keys
from fractile.policies.inputs import checked_levels
from fractile.policies.limit_check import Interval, LimitCheck
from fractile.policies.record import PolicyRecord
from fractile.timestep import Inputs
from fractile.training.evaluation.objective import Statistic, checked_cvar, cost_of, gain_of, mean_of, objective_of
from fractile.training.evaluation.rollouts import Move


@dataclass(frozen=True)
class Evaluation:
    """What `fractile.evaluate` returns. Returns are undiscounted, in the environment's own rewards.

    Attributes:
        returns: Each episode's return.
        lengths: Each episode's steps.
        cut_short: How many episodes reached `max_steps`.
        infos: Each of `info_keys`, and `is_success`, as each episode ended, with NaN where it did not give one.
        objective: For a policy with an `episode_risk`, that measure and its 95% interval, as (value, low, high).
        costs: For each key of `limits`, each episode's sum.
        limits: For each key, the mean of those sums and its 95% interval, as (mean, low, high).
        against: The evaluation of the rule or policy that it was compared with, on the same seeds.
    """

    returns: Float[np.ndarray, " episode"]
    lengths: Int[np.ndarray, " episode"]
    cut_short: int
    _first: Inputs = field(repr=False)  # What the policy saw first, as a batch of one.
    infos: dict[str, Float[np.ndarray, " episode"]] = field(default_factory=dict)
    objective: Statistic | None = None
    costs: dict[str, Float[np.ndarray, " episode"]] = field(default_factory=dict)
    limits: dict[str, Interval] = field(default_factory=dict)
    against: "Evaluation | None" = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def reward_per_step(self) -> float:
        """All the rewards over all the steps: the score of a task that has no end."""
        return float(self.returns.sum() / max(1, self.lengths.sum()))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval of the mean, by Student's t. It is too narrow where a rare large loss has not shown up."""
        return mean_of(self.returns)[1:]

    @property
    def gain(self) -> float | None:
        """The mean return less that of `against`."""
        return self.mean - self.against.mean if self.against else None

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """A 95% interval of the gain, from the differences between episodes of the same seed."""
        return gain_of(self.returns, self.against.returns)[1:] if self.against else None

    def quantiles(self, levels: Sequence[float]) -> Float[np.ndarray, " level"]:
        """The quantiles of the observed returns, at levels from 0 to 1."""
        return np.quantile(self.returns, checked_levels(levels))

    def cvar(self, level: float) -> float:
        """The mean of the worst share of the returns, such as 0.1. An episode on the edge counts in part."""
        return checked_cvar(self.returns, level)

    def info_means(self) -> dict[str, float]:
        return {key: float(np.nanmean(values)) for key, values in self.infos.items() if not np.isnan(values).all()}


def judged(result: Evaluation) -> Statistic:
    """The score by the objective that the policy was trained for."""
    return result.objective or mean_of(result.returns)


def gain_text(result: Evaluation, other: str) -> str:
    assert result.against and result.gain is not None and result.gain_interval
    (low, high), episodes = result.gain_interval, len(result.returns)
    verdict = "better than" if low > 0 else "worse than" if high < 0 else "not shown to differ from"
    is_endless = result.cut_short == result.against.cut_short == episodes
    per_step = f", or {result.gain / result.lengths.mean():.4g} a step" * is_endless
    return (
        f"Its mean return is {verdict} that of {other}. The gain is {result.gain:.5g} an episode{per_step}, with a 95% "
        f"interval of {low:.5g} to {high:.5g}. It did better in {np.sum(result.returns > result.against.returns):,} "
        f"of {episodes:,} episodes, and worse in {np.sum(result.returns < result.against.returns):,}."
    )


def limit_check(policy: PolicyRecord, result: Evaluation, is_final: bool = False) -> LimitCheck:
    counts = len(result.returns), result.cut_short
    return LimitCheck(policy.run.limits, result.limits, result.mean, *counts, is_final, policy.run.check_episodes)


def scored(
    policy: PolicyRecord | None,
    played: Iterator[Move],
    episodes: int,
    info_keys: Sequence[str] = (),
    limits: Sequence[Limit] | None = None,
) -> Evaluation:
    """By the objective of `policy`, whoever played. `limits` are the environments', by default the policy's own."""
    limits = policy.limits if limits is None and policy else limits or ()
    gamma, risk = (policy.learner_settings.gamma, policy.episode_risk) if policy else (1, None)
    sums = np.zeros((episodes, len(limits)))
    returns, lengths, cut_short, keys = np.zeros(episodes), np.zeros(episodes, int), 0, logged_keys(info_keys)
    first, discounted = Inputs(()), np.zeros(episodes)
    figures = np.full((episodes, len(keys)), np.nan)
    for move in played:
        if not first.obs:
            first = jax.tree.map(lambda array: np.array(array[:1]), move.inputs)
        live = move.episode[move.live]
        returns[live] += move.vector_step.reward[move.live]
        discounted[live] += move.vector_step.reward[move.live] * gamma ** lengths[live]
        if limits:
            sums[live] += move.vector_step.costs[move.live]
        lengths[live] += move.vector_step.stepped[move.live]
        cut_short += int(np.count_nonzero(move.last & ~move.vector_step.ended))
        if move.vector_step.infos is not None:
            figures[move.episode[move.last]] = move.vector_step.infos[move.last]
    infos = {key: own for key, own in zip(keys, figures.T) if key in info_keys or not np.isnan(own).all()}
    objective, costs = objective_of(discounted, risk) if risk else None, dict(zip((own.key for own in limits), sums.T))
    multipliers = policy.network.multipliers if policy and limits else None
    sizes = dict(zip(policy.run.cost_keys, multipliers.usual_sizes().tolist())) if policy and multipliers else {}
    means = {key: cost_of(costs[key], sign * sizes.get(key, 1))[:] for key, _, sign in limits}
    return Evaluation(returns, lengths, cut_short, first, infos, objective, costs, means)
