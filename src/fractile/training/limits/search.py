"""From a trained network to a policy that has met its limits: a search for multipliers, and a test of the result.

The test has episodes of its own, which had no part in the choice. It asks that each cost's whole 95% interval be
within its limit, so a policy that is just beyond one passes once in 40 tests. A run has at most three.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fractile.networks.multipliers import REACH
from fractile.policies.record import PolicyRecord
from fractile.training.evaluation.objective import mean_of
from fractile.training.evaluation.result import Evaluation, limit_check
from fractile.training.limits.fresh_play import FreshPlay
from fractile.training.limits.response import PerLimit, multipliers_for

_TESTS = 3
# The episodes of each round, as shares of a test's.
_FIRST_ROUNDS = 0, 1 / 32, 1 / 32, 1 / 16, 1 / 16
_CLOSER_ROUNDS = 1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 4
_LATER_ROUNDS = 1 / 4, 1 / 2
_EXTRA_ROUNDS = 1 / 8, 1 / 8, 1 / 8
_SPARE = 0.6  # Kept for the later tests, as a share of this one's episodes.
_FEWEST_EPISODES = 30
_FINEST = 0.01  # No test is so long that its margin of error is a smaller share of the bound.
_AIM = 1.6  # How far within a bound the search aims, in the test's margins of error.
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

    def miss(self, test_episodes: int) -> PerLimit:
        """How far each cost is above the aim, in this round's margins of error."""
        return self.excess / self.margin + _AIM * math.sqrt(len(self.result.returns) / test_episodes)

    def standing(self, test_episodes: int, tolerance: float) -> tuple[float, float]:
        """Higher is better: first by the distance from a likely pass, and then by a lower bound of the return."""
        shortfall = np.maximum(self.miss(test_episodes) - tolerance, 0) * self.margin
        return -float(shortfall.sum()) - self.result.cut_short, mean_of(self.result.returns).low


class Search:
    """Newton's steps towards the aim. A step's greatest length halves where it turns, and else grows."""

    def __init__(self, policy: PolicyRecord, play: FreshPlay) -> None:
        self._policy, self._play, self.rounds = policy, play, list[Round]()
        self._logs = policy.log_multipliers
        self._steps, self._moves = np.full_like(self._logs, _FIRST_STEP), np.zeros_like(self._logs)
        self._ahead = 0.0  # The rounds that are still to come before the test.

    def test_episodes(self) -> int:
        if asked := self._policy.run.check_episodes:
            return asked
        if not self.rounds:
            return _FEWEST_EPISODES
        last = self.rounds[-1]
        enough = len(last.result.returns) * np.max(last.margin / np.maximum(_FINEST, -last.excess / 20)) ** 2
        return int(max(_FEWEST_EPISODES, min(enough, self._play.episodes_left() / (self._ahead + 1 + _SPARE))))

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
            if (self.rounds[-1].miss(self.test_episodes()) > _NEAR_ENOUGH).any():
                self.advance([share])

    def learn(self, played: Round) -> None:
        self.rounds.append(played)
        logs, excesses, margins = np.swapaxes(
            [(own.policy.log_multipliers, own.excess, own.margin) for own in self.rounds], 0, 1
        )
        aim = -_AIM * played.margin * math.sqrt(len(played.result.returns) / self.test_episodes())
        centre = self._policy.trained_multipliers
        low, high = (np.clip(logs[-1] + side * self._steps, centre - REACH, centre + REACH) for side in (-1, 1))
        self._logs = multipliers_for(aim, logs, excesses, margins / 2, low, high)
        moves = (self._logs - logs[-1]) / self._steps
        factors = np.where(moves * self._moves < -0.25, 0.5, np.where(np.abs(moves) > 0.99, 1.5, 1))
        self._steps, self._moves = np.minimum(self._steps * factors, _LONGEST_STEP), moves

    def best(self, tolerance: float = _NEAR) -> Round:
        """An earlier round must be clearly within the aim. The last need only be near it, and is then corrected."""
        episodes, (*earlier, last) = self.test_episodes(), self.rounds
        safer = replace(last, policy=last.policy.at_multipliers(np.maximum(self._logs, last.policy.log_multipliers)))
        ranked = [(safer.standing(episodes, tolerance), safer)]
        ranked += [(own.standing(episodes, -0.5), own) for own in earlier]
        return max(ranked, key=lambda pair: pair[0])[1]


def checked_policy(latest: PolicyRecord, earlier: PolicyRecord | None, play: FreshPlay) -> PolicyRecord:
    """The first policy that passes a test, or else the nearest, with its `check`. `earlier` is a run's best."""
    search = Search(latest, play)
    search.advance(_FIRST_ROUNDS, sum(_CLOSER_ROUNDS))
    if earlier is not None:
        (rival := Search(earlier, play)).advance(_FIRST_ROUNDS, sum(_CLOSER_ROUNDS))
        search = rival if _is_clearly_better(rival.best(), search.best()) else search
    tested = []
    for test in range(1, _TESTS + 1):
        search.advance(_CLOSER_ROUNDS if test == 1 else _LATER_ROUNDS)
        search.come_nearer()
        policy = search.best(_NEAR if test == _TESTS else _NEAR_ENOUGH).policy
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
