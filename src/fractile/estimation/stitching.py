"""The distribution of a policy's return, from episodes stitched together of logged steps (Fonteneau et al. 2013).

Wherever a stitched episode stands, it goes on with a nearby step at which the logs did what the policy does. It adds
that step's surprise to its first value, and not its reward, so the gap between the two places cancels.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import brentq
from scipy.spatial import KDTree
from scipy.special import softmax

from fractile.estimation.basis import standardized
from fractile.estimation.shadowing import Shadowed
from fractile.estimation.values import Fitted, Ticks

EPISODES = 20_000
_NEIGHBOURS, _DIRECTIONS, _NEGLIGIBLE = 8, 6, 1e-4

# From where the stitched episodes stand, and what their last steps paid, to a policy's actions. None starts them.
Player = Callable[[Ticks, Float[np.ndarray, " step"] | None], Int[np.ndarray, " step"]]


class _Nearby:
    """Draws one of some steps near each tick. The nearest places count until they hold enough steps.

    So a state that often recurs has only its own.
    """

    def __init__(self, places: Float[np.ndarray, "tick direction"], steps: Ticks) -> None:
        distinct, group, counts = np.unique(places[steps], axis=0, return_inverse=True, return_counts=True)
        self._by_place = steps[np.argsort(group.ravel(), kind="stable")]
        near = KDTree(distinct).query(places, np.arange(min(_NEIGHBOURS, len(distinct))) + 1)[1]
        self._totals = np.cumsum(counts[near] * (np.cumsum(counts[near], axis=1) - counts[near] < _NEIGHBOURS), axis=1)
        self._firsts = (np.cumsum(counts) - counts)[near]

    def drawn(self, at: Ticks, generator: np.random.Generator) -> Ticks:
        drawn = generator.integers(self._totals[at, -1])
        rank = np.sum(self._totals[at] <= drawn[:, None], axis=1)
        return self._by_place[self._firsts[at, rank] + self._totals[at, rank] - 1 - drawn]


def stitched_returns(fitted: Fitted, described: np.ndarray, timed: bool) -> Float[np.ndarray, " episode"]:
    log, values, offset = fitted.log, fitted.values(), fitted.offset
    nearby = _Nearby(_places(log, described, timed, standardized(values[:, None])), fitted.steps + offset)
    at = np.resize(log.starts, max(EPISODES, len(log.starts)))
    return values[at] + _summed(
        fitted, at, lambda at, _, generator: nearby.drawn(at, generator) - offset, partial(fitted.errors, values)
    )


def replayed_returns(fitted: Fitted, timed: bool, player: Player, episodes: int) -> Float[np.ndarray, " episode"]:
    """For a policy with a stock, which differs from the logged episode's. It chooses afresh, and earns the rewards."""
    log = fitted.log
    places = _places(log, standardized(log.inputs[:, :-1]), timed)

    @cache
    def nearby(action: int) -> _Nearby:
        own = log.steps[log.logged[log.steps] == action]
        return _Nearby(places, own if len(own) else log.steps)

    def following(at: Ticks, before: Ticks | None, generator: np.random.Generator) -> Ticks:
        actions, steps = player(at, None if before is None else log.reward[before + 1]), np.empty_like(at)
        for action in np.unique(actions).tolist():
            steps[actions == action] = nearby(action).drawn(at[actions == action], generator)
        return steps

    return _summed(fitted, np.resize(log.starts, episodes), following, lambda steps: log.reward[steps + 1])


def _summed(
    fitted: Fitted, at: Ticks, following: Callable[..., Ticks], earned: Callable[[Ticks], np.ndarray]
) -> np.ndarray:
    generator, steps, total, discount = np.random.default_rng(0), None, np.zeros(len(at)), np.ones(len(at))
    for _ in range(max(1_000, 5 * fitted.log.age.max())):
        steps = following(at, steps, generator)
        total += discount * earned(steps)
        at, discount = steps + 1, discount * fitted.onward[steps + 1]
        if discount.max() < _NEGLIGIBLE:
            break
    return total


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


def _places(
    log: Shadowed, inputs: np.ndarray, timed: bool, *further: np.ndarray
) -> Float[np.ndarray, "tick direction"]:
    """Steps are near where their inputs are. With an end to reach, their ages matter most."""
    directions = np.linalg.eigh(inputs.T.astype(float) @ inputs)[1][:, -_DIRECTIONS:]
    ages = np.resize(log.age, len(inputs)) * timed * 100 / (log.age.max() + 1)
    return np.column_stack([inputs @ directions, *further, ages]).round(4)
