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
    """What `fractile.estimate` returns: the return from the logged first observations. Intervals are 95% ones.

    Attributes:
        name: What was estimated, such as "the rule".
        mean: The estimated mean return, discounted by `gamma`.
        interval: Its interval.
        logged_mean: The logs' own. An episode that was cut short is completed by its fitted value.
        logged_interval: Its interval.
        gain: `mean` less that of `against`, or else of the logs.
        gain_interval: Its paired interval.
        against: The other policy's or rule's own estimate.
        unsupported: The share of its choices that the logs make less than 1% of the time in such a state, and under
            ten times in all.
        departures: The share of the logged decisions that it would change.
        problems: Why the logs cannot support the answer. Empty where they can.
        corrections: What the tests of the assumptions called for, and got.
        gamma: The discount.
        episodes: The episodes that the intervals rest on.
        learned_from: The episodes of this dataset that the policy was trained on.
        returns: Draws from the estimated distribution. They cannot show an event that the logs lack.
        logged_returns: Those of the logs.
    """

    name: str = field(repr=False)
    mean: float
    interval: tuple[float, float]
    logged_mean: float
    logged_interval: tuple[float, float]
    gain: float
    gain_interval: tuple[float, float]
    against: "Estimate | None" = field(repr=False)
    unsupported: float
    departures: float
    problems: tuple[str, ...]
    corrections: tuple[str, ...]
    gamma: float
    episodes: int
    learned_from: int
    returns: Returns = field(repr=False)
    logged_returns: Returns = field(repr=False)
    _replicates: list[Returns] = field(repr=False)

    def quantiles(self, levels: Sequence[float]) -> Float[np.ndarray, " level"]:
        """The quantiles of the estimated distribution, at levels from 0 to 1."""
        return quantiles_of(self.returns, checked_levels(levels))

    def cvar(self, level: float) -> float:
        """The mean of the worst share of the returns, such as 0.1."""
        return checked_cvar(self.returns, level)

    def cvar_interval(self, level: float) -> tuple[float, float]:
        """The interval of `cvar`, by a bootstrap over the logged episodes, or their clusters."""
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
