"""One reading of a dataset, from which several policies are estimated and compared."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fractile.errors import FractileError
from fractile.offline.datasets.censoring import evenly_censored
from fractile.offline.datasets.dataset import Dataset
from fractile.offline.estimation.assumptions import corrected_fit
from fractile.offline.estimation.bounds import Interval, Mean
from fractile.offline.estimation.doubly_robust import Fit, doubly_robust
from fractile.offline.estimation.logs import Logs
from fractile.offline.estimation.problems import problems_of, problems_of_size
from fractile.offline.estimation.result import Estimate
from fractile.offline.estimation.sample import Sample
from fractile.offline.estimation.subjects import Constant, Subject
from fractile.training.evaluation.objective import Returns

_MOST_UNFAMILIAR, _NEGLIGIBLE = 0.02, 1e-4


class Assessment(NamedTuple):
    fit: Fit
    mean: Mean
    corrections: list[str]
    problems: list[str]


class Study:
    """Episodes that any subject trained on are left out for all of them, so that their differences are paired."""

    def __init__(self, dataset: str, subjects: Sequence[Subject], gamma: float | None) -> None:
        data = Dataset(dataset)
        tasks, readable = [subject.task(data) for subject in subjects], np.ones(data.episodes, bool)
        if table := data.table:
            readable = ~np.any([table.unfamiliar(task) for task in tasks], axis=0)
        self._unfamiliar = float(1 - readable.mean())
        readable |= not readable.any()  # Reading them then names what is new.
        self._learned = np.any([subject.learned_from(data, readable) for subject in subjects], axis=0)
        if table:
            data.table = evenly_censored(table)
            readable &= data.table.lengths > 0
        self._is_all_learned = bool(self._learned[readable].all())
        self.sample = Sample(data, tasks, readable, self._learned)
        self.logs, self._assessed = self.sample.logs(gamma, subjects[0].gamma), dict[Subject, Assessment]()

    def estimate(self, subject: Subject, against: Subject | None = None) -> Estimate:
        fit, mean, corrections, problems = self.assessed(subject)
        distribution, value = subject.distribution(self.sample, self.logs.columns, fit, mean)
        logs, other, gain = fit.logs, None, mean.minus(self._logged, _apart(fit.logs, self.logs))
        if against is not None:
            other, theirs = self.estimate(against), self.assessed(against)
            gain = mean.minus(theirs.mean, _apart(logs, theirs.fit.logs))
            logs = min(logs, theirs.fit.logs, key=lambda own: own.clusters)
            problems = [*problems, *(f"Of {against.name}: {own}" for own in theirs.problems if own not in problems)]
            corrections = list(dict.fromkeys([*corrections, *theirs.corrections]))
        return Estimate(
            name=subject.name,
            mean=value,
            interval=_interval(mean, fit.logs),
            logged_mean=self._logged.value,
            logged_interval=_interval(self._logged, fit.logs),
            gain=value - (other.mean if other else self._logged.value),
            gain_interval=_interval(gain, logs),
            against=other,
            unsupported=float(fit.propensities.unsupported.mean() * (1 - self._unfamiliar) + self._unfamiliar),
            departures=float(1 - fit.logs.agrees.mean()),
            problems=tuple(problems),
            corrections=(*self._notes(), *corrections),
            gamma=logs.gamma,
            episodes=int(logs.judged.sum()),
            learned_from=int(self._learned.sum()),
            returns=distribution.returns,
            logged_returns=self.logged_returns,
            _replicates=distribution.replicates,
        )

    def assessed(self, subject: Subject) -> Assessment:
        if subject not in self._assessed:
            if not (logs := subject.relabelled(self.sample, self.logs)).agrees.any():
                raise FractileError(
                    f"{subject.name[0].upper()}{subject.name[1:]} never does what {self.sample.data.id} did, so those "
                    "logs say nothing of it."
                )
            fit, corrections = corrected_fit(logs)
            mean = Mean.of_terms(fit.terms, fit.extra_variance, self.logged_returns, logs.judged)
            self._assessed[subject] = Assessment(fit, mean, corrections, self._problems(fit, mean))
        return self._assessed[subject]

    def constants(self, subject: Subject, names: Sequence[str], most: int) -> tuple[list[Subject], int]:
        """The constant policies of the most logged actions, and the number of actions left out."""
        logged = self.assessed(subject).fit.logs.logged
        taken = [(int(np.sum(logged == number)), number) for number in range(len(names))]
        usual = sorted(number for count, number in sorted(taken, reverse=True)[:most] if count)
        return [Constant(logged, own, f"Always {names[own]}") for own in usual], len(names) - len(usual)

    @cached_property
    def logged_returns(self) -> Returns:
        """Each episode's logged return. A truncated one is completed by the behaviour policy's fitted value."""
        logs, fit = self.logs, self._of_logs
        returns = np.bincount(logs.episode, logs.reward * logs.gamma ** np.maximum(logs.age - 1.0, 0))
        return returns if fit is None else returns + self._beyond * fit.values.pooled[logs.ends]

    @property
    def _beyond(self) -> Returns:
        """The discount of the value at each episode's end."""
        return self.logs.onward[self.logs.ends] * self.logs.gamma ** (self.logs.age[self.logs.ends] - 1.0)

    @cached_property
    def _of_logs(self) -> Fit | None:
        if self._beyond.max() < _NEGLIGIBLE:
            return None
        return doubly_robust(replace(self.logs, judged=np.ones_like(self.logs.judged), propensity=None))

    @cached_property
    def _logged(self) -> Mean:
        """The logs' mean return, with the fit's variance where episodes had to be completed."""
        fit = self._of_logs
        if fit is None:
            return Mean.of(self.logged_returns)
        return Mean.of(fit.terms)._replace(extra_variance=fit.extra_variance)

    def _notes(self) -> Iterator[str]:
        logs = self.logs
        if running := np.mean(~logs.terminal[logs.ends]):
            limit = f"up to step {logs.age.max():,}" if logs.gamma == 1 else f"with a discount of {logs.gamma:g}"
            yield f"{running:.1%} of the episodes were cut short. Returns count what is likely to follow, {limit}."
        if 0 < self._unfamiliar <= _MOST_UNFAMILIAR:
            yield (
                f"{self._unfamiliar:.2%} of the episodes have a category, or a missing value, that the policy never "
                "saw. They are left out."
            )

    def _problems(self, fit: Fit, mean: Mean) -> list[str]:
        logged, problems = self.logged_returns, [*problems_of(fit), *problems_of_size(fit.logs, self.sample.is_partial)]
        scale = max(np.ptp(logged), mean.value - logged.mean(), 1e-3 * abs(mean.value))
        if not problems and np.ptp(_interval(mean, fit.logs)) > 2 * scale:
            problems.append("Its interval is far wider than the range of the logged returns. Log more episodes.")
        if self._unfamiliar > _MOST_UNFAMILIAR:
            problems.append(
                f"{self._unfamiliar:.0%} of the episodes have a category, or a missing value, that the policy never "
                "saw, so it cannot act in them. Train on logs that have those."
            )
        if self._is_all_learned:
            problems.append(
                "The policy learned from these very episodes, which flatters it. Train with held_out = 0.25."
            )
        return problems


def _apart(ours: Logs, theirs: Logs) -> float:
    """The share of episodes that follow just one of the two somewhere, among those that follow either."""
    episodes = ours.episode[ours.steps]
    one, either = (len(np.unique(episodes[own])) for own in (ours.agrees ^ theirs.agrees, ours.agrees | theirs.agrees))
    return one / either


def _interval(mean: Mean, logs: Logs) -> Interval:
    return mean.interval(logs.cluster, logs.clusters)
