"""From each episode's term to the mean and its intervals."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy.special import stdtrit

from fractile.runs.objective import Returns

Interval = tuple[float, float]


class Bounds(NamedTuple):
    mean: float
    interval: Interval
    gain_interval: Interval
    gain: float


def bounds_of(terms: Returns, doubt: float, logged: Returns, judged: Bool[np.ndarray, " episode"]) -> Bounds:
    """The judged episodes' luck shows in their logged returns, and is taken out."""
    own = logged[judged]
    slope = np.mean((terms - terms.mean()) * (own - own.mean())) / (own.var() or 1)
    mean = float(terms.mean() - slope * (own.mean() - logged.mean()))

    def around(centre: float, share_of_logged: float) -> Interval:
        if len(terms) < 3:
            return -math.inf, math.inf
        rest = np.var(terms - slope * own, ddof=2) / len(terms) + doubt
        spread = math.sqrt(rest + share_of_logged**2 * logged.var(ddof=1) / len(logged))
        margin = float(stdtrit(len(terms) - 2, 0.975)) * spread
        return centre - margin, centre + margin

    gain = mean - float(logged.mean())
    return Bounds(mean, around(mean, slope), around(gain, slope - 1), gain)


def unflattered(of_all: Bounds, of_held_out: Bounds) -> Bounds:
    """A policy prefers the actions that were lucky in its own episodes, and the held-out ones alone are noisy.

    So the mean lies between the two, and the intervals are those of the held-out episodes.
    """
    shift = (of_all.mean - of_held_out.mean) * 2 / 3
    mean, gain = of_held_out.mean + shift, of_held_out.gain + shift

    def holding(value: float, interval: Interval) -> Interval:
        return min(value, interval[0]), max(value, interval[1])

    return Bounds(mean, holding(mean, of_held_out.interval), holding(gain, of_held_out.gain_interval), gain)
