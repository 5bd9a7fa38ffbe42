"""From a policy's play to its forecaster."""

import numpy as np
from jaxtyping import Float

from fractile.networks.quantile_network import Inputs
from fractile.policies.forecaster import TO_THE_END, Encoding, Forecaster, Play, Support, View
from fractile.policies.forecasting.cross_fitting import Folds, cross_fitted, folds_of
from fractile.policies.forecasting.pace import Pace
from fractile.policies.forecasting.playing import Steps
from fractile.policies.forecasting.returns import DiscountedReturns, SummedReturns

_PROTOTYPES, _SUPPORT_ROWS = 256, 4_096
_LEAST_SUMS = 20  # Where no episode ends, the play must hold so many of the longest sum that is forecast.


def fitted_forecaster(
    view: View,
    steps: Steps,
    gamma: float,
    other_rewards: Float[np.ndarray, " reward"],
    budget: int,
    seed: int,
    pace: Pace,
) -> Forecaster:
    """`other_rewards` are known to be possible too."""
    generator, folds = np.random.default_rng(seed), folds_of(steps)
    encoding = _encoding(view.features, steps, gamma)
    standardized = encoding.standardized(view.features, np)
    discounted = cross_fitted(
        DiscountedReturns(steps, encoding, standardized, gamma), folds, view.head, generator, pace.part(0.45)
    )
    summed = cross_fitted(SummedReturns(steps, encoding, standardized), folds, None, generator, pace.part(0.9))
    rewards = np.concatenate([steps.reward, other_rewards])
    play = Play(
        budget=np.array(budget, np.int32),
        steps=np.array(len(folds), np.int32),
        episodes=np.array(np.count_nonzero(~steps.exploring & (steps.age == 0)), np.int32),
        has_ends=np.array(steps.ended.any()),
        time_limit=np.array(_time_limit(steps), np.float32),
        reward_range=np.array([rewards.min(), rewards.max()], np.float32),
    )
    return Forecaster(encoding, _support(standardized[steps.row], folds, generator), discounted, summed, play)


def _encoding(features: Inputs, steps: Steps, gamma: float) -> Encoding:
    """Means and standard deviations, with floors so that neither a rare flag nor a near-constant is magnified."""
    mean = features.mean(axis=0, dtype=float)
    floor = np.maximum(np.ptp(features, axis=0) / 4, 0.02 * np.maximum(1, np.abs(mean)))
    spread = np.maximum(features.std(axis=0, dtype=float), floor)
    arrays = mean, spread, gamma, _remaining(steps)
    return Encoding(*(np.array(array, np.float32) for array in arrays))


def _remaining(steps: Steps) -> Float[np.ndarray, " age"]:
    """The steps left at each step index, by Kaplan-Meier. If no episode ends, the longest horizon that was played."""
    alive = np.bincount(steps.age)
    if not steps.ended.any():
        return np.full(1, max(1, min(len(alive), len(steps.row) // _LEAST_SUMS)))
    hazard = np.bincount(steps.age, steps.ended) / alive
    # The few longest episodes would leak their own ends, so they get the overall hazard, unless a limit ends them.
    hazard = np.where(alive >= min(5, alive[0]), hazard, steps.ended.mean())
    remaining = np.ones(len(alive) + 1)
    remaining[-1] = 0 if len(alive) == _time_limit(steps) else 1 / steps.ended.mean()
    for age in reversed(range(len(alive))):
        remaining[age] = 1 + (1 - hazard[age]) * remaining[age + 1]
    return remaining[:-1]


def _time_limit(steps: Steps) -> float:
    """The time limit, if every truncation came at one length and no episode was longer."""
    ages = steps.age[steps.ended & ~steps.terminated]
    return ages[0] + 1 if len(ages) and ages.min() == steps.age.max() else TO_THE_END


def _support(standardized: Inputs, folds: Folds, generator: np.random.Generator) -> Support:
    """Prototypes of the visited states, by farthest-point sampling (Gonzalez 1985). A held-out fold sets the radius."""
    rows, others = (generator.permutation(np.flatnonzero(own))[:_SUPPORT_ROWS] for own in (folds != 0, folds == 0))
    candidates, picked = standardized[rows], [0]
    nearest, squares = np.full(len(rows), np.inf), (candidates**2).sum(axis=1)
    while len(picked) < _PROTOTYPES:
        nearest = np.minimum(nearest, squares + squares[picked[-1]] - 2 * candidates @ candidates[picked[-1]])
        picked.append(int(nearest.argmax()))
    support = Support(candidates[picked], np.ones((), np.float32))
    radius = max(0.5, np.quantile(support.distance(standardized[others], np), 0.998))
    return Support(support.prototypes, np.array(radius, np.float32))
