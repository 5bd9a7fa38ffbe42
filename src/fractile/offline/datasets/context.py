"""What a table says of its decisions that a policy must not see, and an estimate must."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Context(NamedTuple):
    """None stands for what the table lacks."""

    propensity: Float[np.ndarray, " step"] | None = None
    adjust: Float[np.ndarray, "tick column"] | None = None  # A category is its place, and a date its rank.
    is_category: Bool[np.ndarray, " column"] | None = None
    date: Float[np.ndarray, " episode"] | None = None  # Of its first row, by the first date among `adjust`.
    cluster: Int[np.ndarray, " episode"] | None = None  # Numbered from 0, with no gaps.
    running: Float[np.ndarray, "row 3"] | None = None  # Each whole row that is no step: its age, reward and choice.
