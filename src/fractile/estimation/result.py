"""What logs say of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from fractile.policies.inputs import checked_levels
from fractile.runs.objective import checked_cvar


@dataclass(frozen=True)
class Estimate:
    """Of the return from the logged first observations, discounted by `gamma`. Intervals are 95% ones."""

    mean: float
    interval: tuple[float, float]
    logged_mean: float
    gain_interval: tuple[float, float]  # Of `mean - logged_mean`.
    unsupported: float  # The share of the policy's choices that the logs almost never make.
    departures: float  # The share of the logged decisions that the policy would change.
    problems: tuple[str, ...]  # Why the logs cannot support the answer. Empty where they can.
    gamma: float
    episodes: int  # That the intervals rest on.
    learned_from: int  # The episodes of this dataset that the policy was trained on.
    returns: Float[np.ndarray, " episode"] = field(repr=False)  # Draws from the policy's estimated distribution.
    logged_returns: Float[np.ndarray, " logged"] = field(repr=False)

    def quantiles(self, levels: Sequence[float]) -> Float[np.ndarray, " level"]:
        return np.quantile(self.returns, checked_levels(levels))

    def cvar(self, level: float) -> float:
        """The mean of the worst share of the returns, such as 0.1."""
        return checked_cvar(self.returns, level)


def verdict(estimate: Estimate) -> str:
    if estimate.problems:
        return " ".join(["The logs cannot support this estimate, so do not rely on it.", *estimate.problems])
    if not estimate.departures:
        return "The policy makes every decision as the logs do."
    low, high = estimate.gain_interval
    words = "is higher than" if low > 0 else "is lower than" if high < 0 else "cannot be told from"
    gain = estimate.mean - estimate.logged_mean
    more = " More episodes, or logs that it did not learn from, would narrow that." * (low <= 0 <= high)
    found = f"{gain:+.4g}, with a 95% interval of {low:+.4g} to {high:+.4g}"
    return f"The policy's mean {words} the logged one: {found}.{more}"


def coverage(estimate: Estimate) -> str:
    return (
        f"The policy would change {estimate.departures:.0%} of the logged decisions. "
        f"Its choices that the logs almost never make: {estimate.unsupported:.1%}."
    )
