"""The distribution of a policy's return, from episodes stitched together of logged steps (Fonteneau et al. 2013).

Wherever a stitched episode stands, it goes on with a nearby step at which the logs did what the policy does, and earns
that step's reward. Further sets of episodes, each under random weights of the clusters, are a bootstrap (Rubin 1981).
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import brentq
from scipy.spatial import KDTree
from scipy.special import softmax

from fractile.offline.estimation.basis import inputs_of, relevant, standardized
from fractile.offline.estimation.bounds import Mean
from fractile.offline.estimation.doubly_robust import Fit
from fractile.offline.estimation.logs import Columns, Logs, Rows
from fractile.offline.estimation.relevance import means_by
from fractile.training.evaluation.objective import Returns

_EPISODES, _REPLICATES = 20_000, 20
_STEPS, _STEPS_OF_A_REPLICATE = 2_000_000, 40_000  # Budgets of steps, so longer episodes mean fewer of them.
_NEIGHBOURS, _DIRECTIONS, _NEGLIGIBLE, _STEPS_OF_A_PERIOD = 8, 5, 1e-4, 100

Places = Float[np.ndarray, "time direction"]
Indices = Int[np.ndarray, " env"]
# From the stitched episodes' rows and last rewards to a policy's actions. A reward of None starts them.
Player = Callable[[Indices, Float[np.ndarray, " env"] | None], Indices]


class Distribution(NamedTuple):
    returns: Returns
    replicates: list[Returns]


class _Draws:
    """The stitched episodes, side by side. The first set of them is unweighted."""

    def __init__(self, logs: Logs, ratios: Float[np.ndarray, " time"], most: float = math.inf) -> None:
        self.logs, self.generator, self._ratios = logs, np.random.default_rng(0), ratios
        discounted = math.log(_NEGLIGIBLE) / math.log(logs.gamma) if 0 < logs.gamma < 1 else 1
        self.limit = int(logs.age.max()) if logs.gamma == 1 else math.ceil(min(discounted, 1e3 + 5 * logs.age.max()))
        length = min(self.limit, len(logs.steps) / max(logs.terminal.sum(), 1))
        count = np.clip(_STEPS / length, 2_000, _EPISODES) if length > 1 else max(_EPISODES, 2 * len(logs.starts))
        sizes = np.array([count, *[np.clip(_STEPS_OF_A_REPLICATE / length, 400, count)] * _REPLICATES])
        self.sizes = np.ceil(sizes * min(1, most / sizes.sum())).astype(int)
        self.set = np.repeat(np.arange(len(sizes)), self.sizes)
        self.weights = self.generator.exponential(size=(len(sizes), logs.cluster.max() + 1)).astype(np.float32)
        self.weights[0], self._cluster = 1, logs.cluster[logs.episode]

    def evenly(self, rows: Rows, are_steps: bool) -> Indices:
        """For each episode, one of these rows, drawn in proportion to its weight."""
        drawn = []
        for weights, size in zip(self.weights, self.sizes):
            totals = np.cumsum(weights[self._cluster[rows]] * (self._ratios[rows] if are_steps else 1), dtype=float)
            drawn.append(rows[np.searchsorted(totals[:-1], (np.arange(size) + 0.5) / size * totals[-1])])
        return np.concatenate(drawn)

    def among(self, near: Int[np.ndarray, "env neighbour"], episodes: Indices) -> Indices:
        totals = np.cumsum(self._ratios[near] * self.weights[self.set[episodes, None], self._cluster[near]], axis=1)
        passed = totals[:, :-1] < totals[:, -1:] * self.generator.random((len(near), 1))
        return near[np.arange(len(near)), passed.sum(axis=1)]

    def played(self, following: Callable[[int, Indices, Indices], Indices], mean: Mean | None) -> Distribution:
        """Runs the episodes. `following` gives the live ones' next steps, from the step index and all the rows."""
        logs, at = self.logs, self.evenly(self.logs.starts, False)
        totals, live = np.zeros(len(at)), np.arange(len(at))
        for age in range(self.limit):
            at[live] = following(age, at, live) + 1
            totals[live] += logs.gamma**age * logs.reward[at[live]]
            if not len(live := live[~logs.terminal[at[live]]]):
                break
        sets = np.split(totals, np.cumsum(self.sizes)[:-1])
        if mean is not None:
            errors = (self.weights[1:] - 1) @ np.bincount(logs.cluster, mean.influence)
            errors = (errors - errors.mean()) / (errors.std(ddof=1) or 1) * mean.error(logs.cluster)
            sets = [_with_mean(own, mean.value + error, logs) for own, error in zip(sets, [0, *errors])]
        return Distribution(np.sort(sets[0]), sets[1:])


class _Nearby:
    """A nearest-neighbour search among logged steps of a similar step index."""

    def __init__(self, logs: Logs, places: Places, steps: Rows) -> None:
        self._places, self._steps = places, steps[np.argsort(logs.age[steps], kind="stable")]
        self._ages = logs.clock[self._steps]
        self._firsts, self._period = _first_ages(np.bincount(self._ages)), -1
        self._near, self._known = np.empty((len(places), _NEIGHBOURS), np.int32), np.full(len(places), -1)

    def __call__(self, age: int, at: Indices) -> Int[np.ndarray, "env neighbour"]:
        if (period := int(np.searchsorted(self._firsts, age, "right")) - 1) != self._period:
            first, last = np.searchsorted(self._ages, [*self._firsts, np.inf][period : period + 2])
            self._period, self._own = period, self._steps[first:last]
            self._tree = KDTree(self._places[self._own])
        if len(new := np.unique(at[self._known[at] != period])):
            ranks = np.resize(np.arange(min(_NEIGHBOURS, len(self._own))) + 1, _NEIGHBOURS)
            self._near[new], self._known[new] = self._own[self._tree.query(self._places[new], ranks)[1]], period
        return self._near[at]


def stitched_returns(fit: Fit, mean: Mean) -> Distribution:
    logs, ratios = fit.logs, np.zeros(len(fit.logs.first), np.float32)
    ratios[logs.followed] = fit.propensities.ratios
    draws, firsts = _Draws(logs, ratios), logs.followed[logs.age[logs.followed] == 0]

    @cache
    def nearby() -> _Nearby:
        values = standardized(fit.values.pooled - means_by(logs.clock, fit.values.pooled)[logs.clock])
        return _Nearby(logs, _places(relevant(logs)[0], 2 * values), logs.followed)

    def following(age: int, at: Indices, live: Indices) -> Indices:
        if age == 0 and (len(firsts) >= _STEPS_OF_A_PERIOD or len(firsts) == len(logs.followed)):
            return draws.evenly(firsts, True)
        return draws.among(nearby()(age, at[live]), live)

    return draws.played(following, mean)


def replayed_returns(logs: Logs, seen: Columns, player_for: Callable[[int], Player], most: int) -> Distribution:
    """For a policy with a stock, which differs from the logged episode's. So it chooses afresh at each step."""
    draws, places = _Draws(logs, np.ones(len(logs.first), np.float32), most), _places(inputs_of(seen))
    player = player_for(len(draws.set))

    @cache
    def nearby(action: int) -> _Nearby:
        own = logs.steps[logs.logged[logs.steps] == action]
        return _Nearby(logs, places, own if len(own) else logs.steps)

    def following(age: int, at: Indices, live: Indices) -> Indices:
        actions, steps = player(at, logs.reward[at] if age else None)[live], np.empty_like(live)
        for action in np.unique(actions).tolist():
            own = live[actions == action]
            steps[actions == action] = draws.among(nearby(action)(age, at[own]), own)
        return steps

    return draws.played(following, None)


def _first_ages(counts: Int[np.ndarray, " age"]) -> list[int]:
    """Splits step indices into periods with enough data. The last step may pay a final reward, so it has its own."""
    firsts, held = [], 0
    for age in range(len(counts) - 1, 0, -1):
        held += counts[age]
        if held >= (_NEIGHBOURS / 2 if age == len(counts) - 1 else _STEPS_OF_A_PERIOD):
            firsts.append(age)
            held = 0
    if held + counts[0] < _NEIGHBOURS:
        firsts = firsts[:-1]
    return [0, *firsts[::-1]]


def _places(inputs: Float[np.ndarray, "time input"], *further: np.ndarray) -> Places:
    """Coordinates for the neighbour search. The last one breaks ties, so that all copies of a state are used."""
    directions = np.linalg.eigh(inputs.T.astype(float) @ inputs)[1][:, -_DIRECTIONS:]
    return np.column_stack([inputs @ directions, *further, 1e-3 * np.random.default_rng(0).random(len(inputs))])


def _with_mean(returns: Returns, mean: float, logs: Logs) -> Returns:
    """Resamples by exponential tilting to this mean, so that no new return appears.

    Sums of many rewards that lie too far off for that are shifted, within their possible range.
    """
    ordered, rewards = np.sort(returns), logs.reward[~logs.first]
    if logs.onward.any() and abs(mean - ordered.mean()) > ordered.std():
        low, high = (-np.inf if rewards.min() < 0 else 0), (np.inf if rewards.max() > 0 else 0)
        return np.clip(ordered + mean - ordered.mean(), low, high)
    scores = (ordered - mean) / (ordered.std() or 1)

    def excess(tilt: float) -> float:
        return float(softmax(tilt * scores) @ scores)

    tilt = brentq(excess, -8, 8) if excess(-8) < 0 < excess(8) else -8 * np.sign(excess(0))
    shares = np.cumsum(softmax(tilt * scores))
    return ordered[np.searchsorted(shares[:-1], (np.arange(len(ordered)) + 0.5) / len(ordered))]
