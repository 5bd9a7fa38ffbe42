"""From a trained network to a policy that has met its limits: a search for multipliers, and a test of the result.

The test has episodes of its own, which had no part in the choice. It asks that each cost's whole 95% interval be
within its limit, so a policy that is just beyond one passes once in 40 tests. A run has at most three.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fractile.networks.multipliers import REACH
from fractile.policies.limit_check import LimitCheck
from fractile.policies.record import PolicyRecord
from fractile.training.evaluation.objective import mean_of
from fractile.training.evaluation.result import Evaluation, limit_check
from fractile.training.limits.fresh_play import FreshPlay
from fractile.training.limits.response import PerLimit, multipliers_for

# The episodes of each round, as shares of a test's.
_FIRST_ROUNDS = 0, 1 / 32, 1 / 32, 1 / 16, 1 / 16
_CLOSER_ROUNDS = 1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 4
_LATER_ROUNDS = 1 / 4, 1 / 2
_EXTRA_ROUNDS = 1 / 8, 1 / 8, 1 / 8
_SPARE = 0.6  # Kept for the later tests, as a share of this one's episodes.
_FEWEST_EPISODES = 30
_FINEST = 0.01  # No test is so long that its margin of error is a smaller share of the bound.
_AIMS = 1.6, 2.2, 3.0  # For each test: how far within a bound the search aims, in the test's margins of error.
_NEAR, _NEAR_ENOUGH = 0.75, 2.5  # To the aim, in margins. The second serves while another test can follow.
_FIRST_STEP, _LONGEST_STEP = 0.5, 1.5


@dataclass(frozen=True)
class Round:
    """Some episodes at one set of multipliers. Costs are measured from their bounds, in shares of those."""

    policy: PolicyRecord
    result: Evaluation
    excess: PerLimit
    margin: PerLimit  # From the mean to the end of its interval, on the side of the bound.

    @classmethod
    def of(cls, policy: PolicyRecord, result: Evaluation) -> "Round":
        excesses = np.array([[limit.excess(value) for value in result.limits[limit.key]] for limit in policy.limits])
        return cls(policy, result, excesses[:, 0], np.maximum(excesses.max(axis=1) - excesses[:, 0], 1e-9))


class Search:
    """Newton's steps towards the aim. A step's greatest length halves where it turns, and else grows."""

    def __init__(self, policy: PolicyRecord, play: FreshPlay) -> None:
        self._policy, self._play, self.rounds = policy, play, list[Round]()
        self._logs = policy.log_multipliers
        self._steps, self._moves = np.full_like(self._logs, _FIRST_STEP), np.zeros_like(self._logs)
        self._ahead = 0.0  # The rounds that are still to come before the test.
        self.aim = _AIMS[0]

    def test_episodes(self) -> int:
        if asked := self._policy.run.check_episodes:
            return asked
        if not self.rounds:
            return _FEWEST_EPISODES
        last = self.rounds[-1]
        enough = len(last.result.returns) * np.max(last.margin / np.maximum(_FINEST, -last.excess / 20)) ** 2
        affordable = self._play.episodes_left() / (self._ahead + 1 + _SPARE)
        return int(max(_FEWEST_EPISODES, min(enough, max(affordable, self._play.least_episodes()))))

    def advance(self, shares: Sequence[float], later: float = 0) -> None:
        self._ahead = sum(shares) + later
        for share in shares:
            width, policy = self._play.width, self._policy.at_multipliers(self._logs)
            episodes = max(2, width * max(1, round(share * self.test_episodes() / width)))
            self._ahead -= share
            self.learn(Round.of(policy, self._play(policy, episodes)))

    def come_nearer(self) -> None:
        """A few more rounds while the last is far beyond the aim, since an earlier one may be far too careful."""
        for share in _EXTRA_ROUNDS:
            if (self._miss(self.rounds[-1]) > _NEAR_ENOUGH).any():
                self.advance([share])

    def learn(self, played: Round) -> None:
        self.rounds.append(played)
        logs, excesses, margins = np.swapaxes(
            [(own.policy.log_multipliers, own.excess, own.margin) for own in self.rounds], 0, 1
        )
        aim, centre = self._aimed_excess(played), self._policy.trained_multipliers
        low, high = (np.clip(logs[-1] + side * self._steps, centre - REACH, centre + REACH) for side in (-1, 1))
        self._logs = multipliers_for(aim, logs, excesses, margins / 2, low, high)
        moves = (self._logs - logs[-1]) / self._steps
        factors = np.where(moves * self._moves < -0.25, 0.5, np.where(np.abs(moves) > 0.99, 1.5, 1))
        self._steps, self._moves = np.minimum(self._steps * factors, _LONGEST_STEP), moves

    def best(self, tolerance: float = _NEAR) -> Round:
        """An earlier round must be clearly within the aim. The last need only be near it, and is then corrected."""
        *earlier, last = self.rounds
        safer = replace(last, policy=last.policy.at_multipliers(np.maximum(self._logs, last.policy.log_multipliers)))
        ranked = [(self._standing(safer, tolerance), safer), *((self._standing(own, -0.5), own) for own in earlier)]
        return max(ranked, key=lambda pair: pair[0])[1]

    def _aimed_excess(self, played: Round) -> PerLimit:
        return -self.aim * played.margin * math.sqrt(len(played.result.returns) / self.test_episodes())

    def _miss(self, played: Round) -> PerLimit:
        """How far each cost is above the aim, in the round's margins of error."""
        return (played.excess - self._aimed_excess(played)) / played.margin

    def _standing(self, played: Round, tolerance: float) -> tuple[float, float]:
        """Higher is better: first by the distance from a likely pass, and then by a lower bound of the return."""
        shortfall = np.maximum(self._miss(played) - tolerance, 0) * played.margin
        return -float(shortfall.sum()) - played.result.cut_short, mean_of(played.result.returns).low


def checked_policy(latest: PolicyRecord, earlier: PolicyRecord | None, play: FreshPlay) -> PolicyRecord:
    """The first policy that passes a test, or else the nearest, with its `check`. `earlier` is a run's best."""
    search = Search(latest, play)
    search.advance(_FIRST_ROUNDS, sum(_CLOSER_ROUNDS))
    if earlier is not None:
        (rival := Search(earlier, play)).advance(_FIRST_ROUNDS, sum(_CLOSER_ROUNDS))
        search = rival if _is_clearly_better(rival.best(), search.best()) else search
    tested: list[tuple[LimitCheck, PolicyRecord]] = []
    for aim in _AIMS:
        search.aim = aim
        search.advance(_LATER_ROUNDS if tested else _CLOSER_ROUNDS)
        search.come_nearer()
        policy = search.best(_NEAR if aim == _AIMS[-1] else _NEAR_ENOUGH).policy
        result = play(policy, search.test_episodes())
        tested.append((check := limit_check(policy, result, is_final=True), policy))
        if check.met:
            return replace(policy, check=check)
        search.rounds = [own for own in search.rounds if own.policy is not policy]
        search.learn(Round.of(policy, result))
    check, policy = min(tested, key=lambda pair: (pair[0].excess, -pair[0].episodes))
    return replace(policy, check=check)


def _is_clearly_better(first: Round, second: Round) -> bool:
    """By its costs where the second's are too high, and else by its return."""
    if (second.excess > second.margin).any():
        return np.maximum(first.excess + first.margin, 0).sum() < np.maximum(second.excess, 0).sum()
    return bool((first.excess <= 0).all()) and first.result.interval[0] > second.result.interval[1]
