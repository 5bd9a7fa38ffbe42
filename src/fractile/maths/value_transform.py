"""An invertible map between returns and a head's outputs, so that returns of very different sizes can be learned.

Quantiles pass through any rising function unchanged, so the head still learns the true ones. Pohlen et al. (2018) use
one fixed map. This one is the identity between two knees, then exponential, and then linear again.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

Values = Float[Array, "*shape"]

NO_KNEE = 1e30
_WIDTH = 2  # Beyond a knee, the slope grows e-fold over this much output.


class Identity(NamedTuple):
    def expanded(self, outputs: Values) -> Values:
        return outputs

    def compressed(self, returns: Values) -> Values:
        return returns

    def mean_error(self, outputs: Float[Array, "batch atom"], mean: Float[Array, " batch"]) -> Float[Array, " batch"]:
        return mean - outputs.mean(axis=1)


class ValueTransform(NamedTuple):
    """`slope` is that of the outer linear part: the scale of all rewards, outliers included."""

    low: Any
    high: Any
    slope: Any

    def expanded(self, outputs: Values) -> Values:
        within, sign, bend, rest = self._split(outputs, _WIDTH * jnp.log(self.slope))
        return within + sign * (_WIDTH * (jnp.exp(bend / _WIDTH) - 1) + rest * self.slope)

    def compressed(self, returns: Values) -> Values:
        within, sign, bend, rest = self._split(returns, _WIDTH * (self.slope - 1))
        return within + sign * (_WIDTH * jnp.log(1 + bend / _WIDTH) + rest / self.slope)

    def mean_error(self, outputs: Float[Array, "batch atom"], mean: Float[Array, " batch"]) -> Float[Array, " batch"]:
        """The error of the uncompressed mean, scaled to about 1. The compressed mean would miss a rare large loss."""
        error = stop_gradient((mean - self.expanded(outputs).mean(axis=1)) / self.slope)
        return error - (outputs - stop_gradient(outputs)).mean(axis=1)

    def _split(self, values: Values, bend_length: Array) -> tuple[Values, Values, Values, Values]:
        within = jnp.minimum(jnp.maximum(values, self.low), self.high)
        beyond = jnp.abs(values - within)
        bend = jnp.minimum(beyond, bend_length)
        return within, jnp.sign(values - within), bend, beyond - bend


Transform = Identity | ValueTransform
IDENTITY = Identity()
