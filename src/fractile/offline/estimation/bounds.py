"""From each episode's term to a mean and its 95% interval."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri, stdtrit

from fractile.offline.estimation.logs import EpisodeFlags
from fractile.training.evaluation.objective import Returns

Interval = tuple[float, float]


class Mean(NamedTuple):
    """A mean with each episode's influence on it, so that the difference of two is paired."""

    value: float
    influence: Float[np.ndarray, " episode"]
    extra_variance: float = 0  # Variance that the influences do not show.

    @classmethod
    def of(cls, returns: Returns) -> "Mean":
        return cls(float(returns.mean()), (returns - returns.mean()) / len(returns))

    @classmethod
    def of_terms(cls, terms: Returns, extra_variance: float, logged: Returns, judged: EpisodeFlags) -> "Mean":
        """The mean of the held-out terms, with the logged returns as a control variate."""
        terms, own, of_logs = terms[judged], logged[judged], cls.of(logged)
        slope = np.clip(np.mean((terms - terms.mean()) * (own - own.mean())) / (own.var() or 1), 0, 1)
        rest, influence = cls.of(terms - slope * own), slope * of_logs.influence
        influence[judged] += rest.influence
        return cls(float(rest.value + slope * of_logs.value), influence, extra_variance)

    def minus(self, other: "Mean", apart: float) -> "Mean":
        """A paired difference. The extra variances cancel, except in the share `apart` where the two differ."""
        extra_variance = apart * (self.extra_variance + other.extra_variance)
        return Mean(self.value - other.value, self.influence - other.influence, extra_variance)

    def error(self, cluster: Int[np.ndarray, " episode"]) -> float:
        return math.sqrt(np.sum(np.bincount(cluster, self.influence) ** 2) + self.extra_variance)

    def interval(self, cluster: Int[np.ndarray, " episode"], clusters: int) -> Interval:
        """Student's, with fewer degrees of freedom where a few clusters dominate, and moved by the skew (Hall 1992)."""
        if clusters < 3:
            return -math.inf, math.inf
        if not (error := self.error(cluster)):
            return self.value, self.value
        scores, error = np.bincount(cluster, self.influence) / error, error * math.sqrt(clusters / (clusters - 1))
        freedom = min(clusters - 1, 2 / (np.sum(scores**4) or 1e-12))
        centre = self.value + error * np.sum(scores**3) * (2 * ndtri(0.975) ** 2 + 1) / 6
        margin = error * stdtrit(freedom, 0.975)
        return float(centre - margin), float(centre + margin)
