"""A table's columns that an estimate reads and a policy must not: propensities, confounders and clusters."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Context(NamedTuple):
    """Each field is None where the table has no such column."""

    propensity: Float[np.ndarray, " step"] | None = None
    adjust: Float[np.ndarray, "time column"] | None = None  # Categories as indices, and dates as ranks.
    is_category: Bool[np.ndarray, " column"] | None = None
    date: Float[np.ndarray, " episode"] | None = None  # Of its first row, by the first date among `adjust`.
    cluster: Int[np.ndarray, " episode"] | None = None  # Numbered from 0, with no gaps.
    running: Float[np.ndarray, "row 3"] | None = None  # Censored last rows: step index, reward and action.
