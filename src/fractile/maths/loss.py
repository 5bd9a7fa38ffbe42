"""The form in which heads and loss terms report."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float


class Loss(NamedTuple):
    """An unreduced loss. The learner logs its mean, and minimises the sum of the means times their weights.

    A `td` loss has one value per transition. It is multiplied by the importance weights, and sets the priorities.
    """

    values: Float[Array, "*shape"]
    weight: Float[Array, ""] | float = 1.0
    td: bool = False
