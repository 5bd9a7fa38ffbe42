"""Nonparametric screening: how well one column predicts a target, by the target's means in its bins or levels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import chdtrc, ndtri

SIGNIFICANT = 3.5  # A z-score.
_BINS, _MOST_LEVELS = 8, 2_048

Values = Float[np.ndarray, " row"]
Groups = Int[np.ndarray, " row"]


class Association(NamedTuple):
    z: float  # Standard normal if the column is irrelevant.
    share: float  # The explained share of the target's variance, adjusted for chance.


def association(groups: Groups, target: Values) -> Association:
    counts, variance = np.bincount(groups), target.var()
    if not variance or (freedom := np.count_nonzero(counts) - 1) < 1:
        return Association(0, 0)
    squares = np.sum(np.bincount(groups, target - target.mean()) ** 2 / np.maximum(counts, 1)) / variance
    return Association(-ndtri(chdtrc(freedom, squares)), (squares - freedom) / max(len(target) - freedom, 1))


def levels_of(values: Values, is_category: bool) -> tuple[np.ndarray, Groups] | None:
    """The levels of a category, or of recurring integers, which may be codes with no order."""
    if not is_category and np.any(values % 1 > 0):
        return None
    labels, codes = np.unique(values, return_inverse=True)
    least, most = (3, len(values)) if is_category else (_BINS + 1, min(_MOST_LEVELS, len(values) // 2))
    return (labels, codes) if least <= len(labels) <= most else None


def bins_of(values: Values, is_category: bool) -> Groups:
    """Bins of a number. Missing values get their own, and so does a rare flag."""
    known = np.sort(values[~np.isnan(values)])
    edges = np.unique(known)
    if not is_category and len(edges) > _BINS:
        edges = np.unique(known[np.append(np.arange(_BINS) * len(known) // _BINS, -1)])
    return np.searchsorted(edges, values)


def means_by(groups: Groups, target: Values) -> Float[np.ndarray, " group"]:
    return np.bincount(groups, target) / np.maximum(np.bincount(groups), 1)


def winsorized(values: Values) -> Values:
    """Clips outliers, so that a few cannot pass a test. Rare values among constant ones are kept."""
    low, high = np.quantile(values, [0.005, 0.995])
    return np.clip(values, low, high) if low < high else values
