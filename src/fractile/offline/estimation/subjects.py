"""What is estimated: a trained policy, a rule, or a constant action."""

import abc
import contextlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Int

from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileError, warn
from fractile.maths.risk import Risk
from fractile.offline.datasets.dataset import Dataset
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.offline.estimation.bounds import Mean
from fractile.offline.estimation.doubly_robust import Fit
from fractile.offline.estimation.logs import Columns, EpisodeFlags, Logs
from fractile.offline.estimation.relabelling import max_num_envs, player_of, policy_actions
from fractile.offline.estimation.sample import Sample
from fractile.offline.estimation.stitching import Distribution, replayed_returns, stitched_returns
from fractile.policies.record import PolicyRecord
from fractile.policies.rules import Rule
from fractile.spaces.task import Task


class Subject(abc.ABC):
    name: str

    @property
    def gamma(self) -> float:
        """The discount to use where episodes do not terminate."""
        return LearnerSettings().gamma

    def task(self, data: Dataset) -> Task:
        return data.task(())

    def learned_from(self, data: Dataset, readable: EpisodeFlags) -> EpisodeFlags:
        return np.zeros(data.episodes, bool)

    @abc.abstractmethod
    def relabelled(self, sample: Sample, logs: Logs) -> Logs:
        """The logs, with this subject's action at each row."""

    def distribution(self, sample: Sample, seen: Columns, fit: Fit, mean: Mean) -> tuple[Distribution, float]:
        """The distribution of the return, and its mean."""
        return stitched_returns(fit, mean), mean.value


@dataclass(frozen=True, eq=False)
class Trained(Subject):
    policy: PolicyRecord
    risk: Risk
    name: str = "the policy"

    @property
    def gamma(self) -> float:
        return self.policy.learner_settings.gamma

    def task(self, data: Dataset) -> Task:
        data.check_fits(self.policy.task, "the policy")
        return replace(self.policy.task, masked=self.policy.task.masked or data.has_masks)

    def learned_from(self, data: Dataset, readable: EpisodeFlags) -> EpisodeFlags:
        """A saved policy, or a run of format 1, has no fingerprints. Its dataset gives them, if it is unchanged."""
        policy, run, known = self.policy, self.policy.run, self.policy.fingerprints
        if known is None and run.dataset:
            with contextlib.suppress(FractileError):
                capacity = run.logs_capacity or policy.learner_settings.replay_capacity
                if (own := Dataset(run.dataset)).slots(run.frame_stack) == capacity:
                    known = Fingerprints.of(own, policy.task, run.held_out)
            if known is None and Path(run.dataset) == Path(data.id):
                return np.ones(data.episodes, bool)
            if known is None:
                warn(
                    f"This policy has no record of the rows that it learned from, and {run.dataset} is gone or has "
                    f"changed. The estimate holds only if {data.id} has none of those rows."
                )
        return np.zeros(data.episodes, bool) if known is None else known.found_in(data, self.task(data), readable)

    def relabelled(self, sample: Sample, logs: Logs) -> Logs:
        rows, logged = sample.vector_steps(self.task(sample.data))
        chosen, known = policy_actions(self.policy, self.risk, rows, logged)
        first = 0 if logs.judged.all() else 1  # Leave its value out, since it is overfitted to the training rows.
        return replace(logs, logged=logged, chosen=chosen).with_columns(Columns.of(known[:, first:]))

    def distribution(self, sample: Sample, seen: Columns, fit: Fit, mean: Mean) -> tuple[Distribution, float]:
        """An episode's risk is about the tail, so the returns are not tilted, and the mean is adjusted instead."""
        if not self.policy.episode_risk:
            return super().distribution(sample, seen, fit, mean)
        rows, error = sample.vector_steps(self.task(sample.data))[0], mean.error(fit.logs.cluster)
        found = replayed_returns(fit.logs, seen, partial(player_of, self.policy, self.risk, rows), max_num_envs(rows))
        return found, float(np.clip(found.returns.mean(), mean.value - error / 2, mean.value + error / 2))


@dataclass(frozen=True, eq=False)
class ByRule(Subject):
    rule: Rule
    name: str = "the rule"

    def relabelled(self, sample: Sample, logs: Logs) -> Logs:
        """The rule is asked in the logs' order, and never where an episode has ended."""
        rows, logged = sample.vector_steps(task := self.task(sample.data))
        chosen, asked = np.zeros_like(logged), logs.is_reached
        obs, mask = (tuple(leaf[asked] for leaf in rows.obs), None if rows.mask is None else rows.mask[asked])
        chosen[asked] = self.rule.numbers(task, sample.data.spaces[0], obs, mask)
        return replace(logs, logged=logged, chosen=chosen)


@dataclass(frozen=True, eq=False)
class Constant(Subject):
    logged: Int[np.ndarray, " time"]
    number: int
    name: str

    def relabelled(self, sample: Sample, logs: Logs) -> Logs:
        return replace(logs, logged=self.logged, chosen=np.full_like(self.logged, self.number))
