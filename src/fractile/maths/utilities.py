"""What an episode's end is worth, by its surplus: the return less a threshold (Bäuerle and Ott 2011).

A network learns the expected worth through a link that is flat where the outcome is certain. Its errors vanish there,
so that the mean can break the tie.
"""

import abc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Worth = Float[Array, "*shape"]


class Utility(abc.ABC):
    exact_share: float  # Of training's thresholds, those that should equal a return that has occurred.

    def importance(self, worth: Float[Array, " batch"]) -> Float[Array, " batch"]:
        """What an error counts for, at states whose best actions have this worth."""
        return jnp.ones_like(worth)

    @abc.abstractmethod
    def of(self, surplus: Worth) -> Worth: ...

    @abc.abstractmethod
    def expected(self, outputs: Worth, stock: Float[Array, "*#shape"]) -> Worth:
        """From a network's outputs, which it rises with, and the surplus so far."""

    @abc.abstractmethod
    def scaled(self, worth: Worth, factor: Float[Array, "*#shape"]) -> Worth:
        """The worth, were the surplus so many times as large."""


@dataclass(frozen=True)
class Shortfall(Utility):
    """CVaR at a level is the highest threshold plus this worth over the level (Rockafellar and Uryasev 2000).

    That threshold is one of the returns. The worth has a kink there, which a network rounds off unless it trains on it.
    """

    exact_share: float = 0.6
    sharpness: float = 1.5

    def importance(self, worth: Float[Array, " batch"]) -> Float[Array, " batch"]:
        """An error counts over the level, and a low level has a small shortfall. So errors count relatively."""
        return 20 * (weights := 1 / (0.05 - worth)) / weights.mean()

    def of(self, surplus: Worth) -> Worth:
        return jnp.minimum(surplus, 0)

    def expected(self, outputs: Worth, stock: Float[Array, "*#shape"]) -> Worth:
        return -jax.nn.softplus(-self.sharpness * (stock + outputs)) / self.sharpness

    def scaled(self, worth: Worth, factor: Float[Array, "*#shape"]) -> Worth:
        return worth * factor


@dataclass(frozen=True)
class Reach(Utility):
    """The chance of a goal. It jumps at each return, so thresholds keep between them."""

    exact_share: float = 0.0
    sharpness: float = 4.0

    def of(self, surplus: Worth) -> Worth:
        return (surplus >= 0).astype(jnp.float32)

    def expected(self, outputs: Worth, stock: Float[Array, "*#shape"]) -> Worth:
        return jax.nn.sigmoid(self.sharpness * (stock + outputs))

    def scaled(self, worth: Worth, factor: Float[Array, "*#shape"]) -> Worth:
        return worth
