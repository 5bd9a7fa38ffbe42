"""The distribution of a policy's return, from episodes stitched together of logged steps (Fonteneau et al. 2013).

Wherever a stitched episode stands, it goes on with a nearby step at which the logs did what the policy does. It adds
that step's surprise to its first value, and not its reward, so the gap between the two places cancels.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import brentq
from scipy.spatial import KDTree
from scipy.special import softmax

from fractile.estimation.basis import description, standardized
from fractile.estimation.values import Fitted

EPISODES = 20_000
_NEIGHBOURS, _DIRECTIONS, _NEGLIGIBLE = 8, 6, 1e-4


def stitched_returns(fitted: Fitted, timed: bool) -> Float[np.ndarray, " episode"]:
    log, values, generator = fitted.log, fitted.values(), np.random.default_rng(0)
    places = _places(fitted, values, timed)
    distinct, group, counts = np.unique(places[fitted.steps], axis=0, return_inverse=True, return_counts=True)
    by_place, firsts = fitted.steps[np.argsort(group.ravel(), kind="stable")], np.cumsum(counts) - counts
    near = KDTree(distinct).query(places, np.arange(min(_NEIGHBOURS, len(distinct))) + 1)[1]
    # The nearest places count until they hold enough steps, so a state that often recurs has only its own.
    totals = np.cumsum(counts[near] * (np.cumsum(counts[near], axis=1) - counts[near] < _NEIGHBOURS), axis=1)

    at, live = np.resize(log.starts, max(EPISODES, len(log.starts))), np.arange(max(EPISODES, len(log.starts)))
    returns, discount = values[at], np.ones(len(at))
    for _ in range(max(1_000, 5 * log.age.max())):
        drawn = generator.integers(totals[at, -1])
        rank = np.sum(totals[at] <= drawn[:, None], axis=1)
        steps = by_place[firsts[near[at, rank]] + totals[at, rank] - 1 - drawn]
        returns[live] += discount * fitted.errors(values, steps)
        goes_on = (discount := discount * fitted.onward[steps + 1]) > _NEGLIGIBLE
        at, live, discount = steps[goes_on] + 1, live[goes_on], discount[goes_on]
        if not len(live):
            break
    return returns


def with_mean(returns: Float[np.ndarray, " episode"], mean: float) -> Float[np.ndarray, " episode"]:
    """Sorted, and drawn again with the least change of chances that gives this mean. So no new return appears."""
    ordered = np.sort(returns)
    scores = (ordered - mean) / (ordered.std() or 1)

    def excess(tilt: float) -> float:
        return float(softmax(tilt * scores) @ scores)

    if not excess(-2) < 0 < excess(2):
        return ordered + mean - ordered.mean()
    shares = np.cumsum(softmax(brentq(excess, -2, 2) * scores))
    return ordered[np.searchsorted(shares[:-1], (np.arange(len(ordered)) + 0.5) / len(ordered))]


def _places(fitted: Fitted, values: np.ndarray, timed: bool) -> Float[np.ndarray, "tick direction"]:
    """Steps are near where their inputs and values are. With an end to reach, their ages matter most."""
    log, described = fitted.log, description(fitted.log, timed).astype(float)
    directions = np.linalg.eigh(np.cov(described, rowvar=False))[1][:, -_DIRECTIONS:]
    ages = [log.age * 100 / (log.age.max() + 1)] if timed else []
    return np.column_stack([described @ directions, standardized(values[:, None]), *ages]).round(4)
