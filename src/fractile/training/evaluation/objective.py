"""Estimates of a risk measure of the episode's return, from sampled episodes."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import betaincinv, ndtri, stdtrit

from fractile.config.settings.fields import Rule, checked_number
from fractile.config.settings.risk import EpisodeRisk

Returns = Float[np.ndarray, " episode"]


class Statistic(NamedTuple):
    """A value with its 95% interval, which is infinite for a single episode."""

    value: float
    low: float
    high: float


def mean_of(values: Returns) -> Statistic:
    mean, count = float(np.mean(values)), len(values)
    margin = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1)) / math.sqrt(count) if count > 1 else math.inf
    return Statistic(mean, mean - margin, mean + margin)


def cost_of(values: Returns, unseen: float) -> Statistic:
    """The mean of a cost that may be rare, where Student's t is far too narrow.

    Each end is Gaffke's (2005) bound, with the sample's extreme as the limit of the support, and a beta distribution in
    place of its Dirichlet mean. For a flag that is Clopper and Pearson's exact interval. Where all values are alike,
    one that differs by `unseen` is held possible.
    """
    mean, lowest, highest, count = float(np.mean(values)), float(values.min()), float(values.max()), len(values)
    if lowest == highest:
        low, high = sorted((lowest, lowest + unseen * (1 - 0.025 ** (1 / count))))
        return Statistic(lowest, low, high)
    ends = []
    for extreme, level in ((0, 0.025), (1, 0.975)):
        shares = np.append((values - lowest) / (highest - lowest), extreme)
        middle = shares.mean()
        size = middle * (1 - middle) * (count + 2) / shares.var() - 1
        ends.append(lowest + (highest - lowest) * float(betaincinv(middle * size, (1 - middle) * size, level)))
    return Statistic(mean, *ends)


def gain_of(returns: Returns, others: Returns) -> Statistic:
    """Of paired episodes. Where two policies seldom part, the differences are skewed, and Student's t is too narrow."""
    plain, skewed = mean_of(returns - others), cost_of(returns - others, 0)
    return Statistic(plain.value, min(plain.low, skewed.low), max(plain.high, skewed.high))


def cvar_of(returns: Returns, level: float) -> Statistic:
    """CVaR is the mean of these terms (Rockafellar and Uryasev 2000), and the edge's own error is of second order."""
    edge = np.quantile(returns, level, method="inverted_cdf")
    return mean_of(edge + np.minimum(returns - edge, 0) / level)


def checked_cvar(returns: Returns, level: object) -> float:
    return cvar_of(returns, checked_number("The level of cvar", level, float, Rule("", 0, 1, positive=True))).value


def chance_of(returns: Returns, goal: float) -> Statistic:
    """With Wilson's interval. Rewards are float32, so a sum that misses the goal by their rounding has reached it."""
    share, weight = float(np.mean(returns >= goal - 1e-6 * abs(goal))), float(ndtri(0.975)) ** 2 / len(returns)
    middle, margin = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return Statistic(share, (middle - margin) / (1 + weight), (middle + margin) / (1 + weight))


def objective_of(returns: Returns, risk: EpisodeRisk) -> Statistic:
    return {"cvar": cvar_of, "reach": chance_of}[risk.name](returns, risk.level)
