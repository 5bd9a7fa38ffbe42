"""Utilities of an episode's surplus: its return less a threshold (Bäuerle and Ott 2011).

A network learns the expected utility through a link function that saturates where the outcome is certain. Its errors
vanish there, so the mean can break the tie.
"""

import abc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Utilities = Float[Array, "*shape"]
_FURTHEST = 4


class Utility(abc.ABC):
    """The link takes the final surplus as logistic, with a location and a `sharpness` of 1 over its scale."""

    exact_share: float  # The share of training thresholds that equal an observed return.
    sharpness: float  # Where the network does not learn it.

    def importance(self, utility: Float[Array, " batch"]) -> Float[Array, " batch"]:
        """The loss weight of each state, from its best action's expected utility."""
        return jnp.ones_like(utility)

    @abc.abstractmethod
    def of(self, surplus: Utilities) -> Utilities: ...

    @abc.abstractmethod
    def expected(self, location: Utilities, sharpness: Utilities | float) -> Utilities:
        """The link function."""

    def slope(self, location: Utilities, sharpness: Utilities | float) -> Utilities:
        """What the expected utility gains from a unit of reward."""
        return jax.grad(lambda location: self.expected(location, sharpness).sum())(location)

    def worth_of_spread(self, standard_location: Utilities) -> Utilities:
        """The reward that changes the expected utility as much as a unit of scale does, at `location * sharpness`."""
        standard = jnp.clip(standard_location, -_FURTHEST, _FURTHEST)
        by_scale = jax.grad(lambda scale: self.expected(standard, 1 / scale).sum())(jnp.ones_like(standard))
        return by_scale / self.slope(standard, 1.0)

    @abc.abstractmethod
    def scaled(self, utility: Utilities, factor: Float[Array, "*#shape"]) -> Utilities:
        """The expected utility if the surplus were multiplied by `factor`, as a discount does."""


@dataclass(frozen=True)
class Shortfall(Utility):
    """min(surplus, 0). CVaR is the maximum of threshold + E[utility] / level (Rockafellar and Uryasev 2000).

    The best threshold is one of the returns. The expected utility has a kink there, which a network smooths over unless
    it trains on that threshold.
    """

    exact_share: float = 0.6
    sharpness: float = 1.5

    def importance(self, utility: Float[Array, " batch"]) -> Float[Array, " batch"]:
        """CVaR divides by the level, and a low level has a small shortfall, so errors are weighted relatively."""
        return 20 * (weights := 1 / (0.05 - utility)) / weights.mean()

    def of(self, surplus: Utilities) -> Utilities:
        return jnp.minimum(surplus, 0)

    def expected(self, location: Utilities, sharpness: Utilities | float) -> Utilities:
        return -jax.nn.softplus(-sharpness * location) / sharpness

    def scaled(self, utility: Utilities, factor: Float[Array, "*#shape"]) -> Utilities:
        return utility * factor


@dataclass(frozen=True)
class Reach(Utility):
    """The probability of reaching a goal. It jumps at each return, so training thresholds avoid the returns."""

    exact_share: float = 0.0
    sharpness: float = 4.0

    def of(self, surplus: Utilities) -> Utilities:
        return (surplus >= 0).astype(jnp.float32)

    def expected(self, location: Utilities, sharpness: Utilities | float) -> Utilities:
        return jax.nn.sigmoid(sharpness * location)

    def scaled(self, utility: Utilities, factor: Float[Array, "*#shape"]) -> Utilities:
        return utility
