"""From a level of CVaR, or a goal, to the threshold that an episode starts with."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from fractile.config.settings.risk import EpisodeRisk
from fractile.networks.stock import BEYOND, Recent, Stock

_GRID = 64
_MOST_SLACK = 0.02  # As a share of the returns' range.

ExpectedUtility = Callable[
    [float], float
]  # From a threshold to the policy's expected utility, in the environment's rewards.


class Aim(NamedTuple):
    threshold: float
    predicted: float  # The CVaR, or the chance of the goal.


def filled(recent: Recent) -> np.ndarray:
    """Which rows of a ring buffer have been written. If none has, the first counts."""
    return np.arange(len(jax.tree.leaves(recent.rows)[0])) < max(1, int(recent.count))


def aim_for(risk: EpisodeRisk, stock: Stock, expected_utility: ExpectedUtility) -> Aim:
    returns = np.asarray(stock.returns.rows, float)[filled(stock.returns)]
    span = max(float(np.ptp(returns)), float(stock.unit()))
    if risk.name == "reach":
        threshold = risk.level - _slack(risk.level, returns, span)
        return Aim(threshold, expected_utility(threshold))
    beyond = returns.max() + np.linspace(0, BEYOND[1] * span, 9)  # A policy may do better than its data.
    candidates = np.unique(np.concatenate([returns, beyond]))
    if risk.level == 1:  # Any threshold that no return passes gives the mean.
        return Aim(float(beyond[2]), float(beyond[2] + expected_utility(beyond[2])))
    for _ in range(2):  # A coarse search, and a fine one around its best.
        places = np.unique(np.linspace(0, len(candidates) - 1, _GRID).round().astype(int))
        aims = [Aim(at, at + expected_utility(at) / risk.level) for at in candidates[places].tolist()]
        best = int(np.argmax([aim.predicted for aim in aims]))
        candidates = candidates[places[max(best - 1, 0)] : places[min(best + 1, len(places) - 1)] + 1]
    return aims[best]


def _slack(goal: float, returns: Float[np.ndarray, " episode"], span: float) -> float:
    """Half the distance from the goal down to the next observed return.

    Where returns land exactly on the goal, the expected utility jumps there, and a network would read the middle of the
    jump.
    """
    below = returns[returns < goal - 1e-5 * span]
    return min((goal - below.max(initial=-np.inf)) / 2, _MOST_SLACK * span)
