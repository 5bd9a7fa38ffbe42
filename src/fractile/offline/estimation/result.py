"""The result of an off-policy estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from fractile.policies.inputs import checked_levels
from fractile.training.evaluation.objective import Returns, checked_cvar, mean_of


@dataclass(frozen=True)
class Estimate:
    """The estimated return from the logged first observations, discounted by `gamma`. Intervals are 95% ones."""

    name: str = field(repr=False)  # Such as "the rule".
    mean: float
    interval: tuple[float, float]
    logged_mean: float
    logged_interval: tuple[float, float]
    gain: float  # Over `against`, or else over the logs.
    gain_interval: tuple[float, float]
    against: "Estimate | None" = field(repr=False)
    unsupported: float  # The share of the policy's choices that the logs almost never make.
    departures: float  # The share of the logged decisions that the policy would change.
    problems: tuple[str, ...]  # Why the logs cannot support the answer. Empty where they can.
    corrections: tuple[str, ...]  # Corrections that the tests of the assumptions called for.
    gamma: float
    episodes: int  # The number of episodes behind the intervals.
    learned_from: int  # The episodes of this dataset that the policy was trained on.
    returns: Returns = field(repr=False)  # Draws from the policy's estimated distribution.
    logged_returns: Returns = field(repr=False)
    _replicates: list[Returns] = field(repr=False)

    def quantiles(self, levels: Sequence[float]) -> Float[np.ndarray, " level"]:
        return quantiles_of(self.returns, checked_levels(levels))

    def cvar(self, level: float) -> float:
        """The mean of the worst share of the returns, such as 0.1."""
        return checked_cvar(self.returns, level)

    def cvar_interval(self, level: float) -> tuple[float, float]:
        """By a bootstrap over the logged episodes, or their clusters."""
        value, spread = self.cvar(level), mean_of(np.array([checked_cvar(own, level) for own in self._replicates]))
        margin = (spread.high - spread.value) * math.sqrt(len(self._replicates))
        return (value - margin, value + margin) if math.isfinite(self.interval[0]) else self.interval


def quantiles_of(returns: Returns, levels: Sequence[float] | np.ndarray) -> Float[np.ndarray, " level"]:
    """Each is one of the returns, and never a value between two."""
    return np.quantile(returns, levels, method="inverted_cdf")


def verdict(estimate: Estimate) -> str:
    name, other = estimate.name.capitalize(), estimate.against
    if estimate.problems:
        return " ".join(["The logs cannot support this estimate, so do not rely on it.", *estimate.problems])
    if not estimate.departures and other is None:
        return f"{name} makes every decision as the logs do."
    low, high = estimate.gain_interval
    words = "is higher than" if low > 0 else "is lower than" if high < 0 else "cannot be told from"
    remedy = "More episodes, or logs that it did not learn from," if estimate.learned_from else "More episodes"
    found = f"{estimate.gain:+.4g}, with a 95% interval of {low:+.4g} to {high:+.4g}"
    theirs = "the logged one" if other is None else f"{other.name}'s"
    return f"{name}'s mean {words} {theirs}: {found}." + f" {remedy} would narrow that." * (low <= 0 <= high > low)


def coverage(estimate: Estimate) -> str:
    shares = (
        f"{estimate.name.capitalize()} would change {estimate.departures:.0%} of the logged decisions. "
        f"Its choices that the logs almost never make: {estimate.unsupported:.1%}."
    )
    return " ".join([shares, *estimate.corrections])
