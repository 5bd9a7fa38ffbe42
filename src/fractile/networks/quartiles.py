"""The running median and interquartile range of observations, which are robust to outliers."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

_ROWS = 15  # Rows used from each batch. Ranking them by all pairs is faster than a sort.
_STDS_IN_RANGE = 1.35  # A normal distribution's interquartile range, in standard deviations.
_FLATTENED = 5  # Inliers are magnified once outliers make the standard deviation this many times theirs.
_MOST_DETAIL = 5
# The cap on one batch's influence starts this many times wider, since the first estimate may be wrong.
_FREE_BATCHES = 100


class Quartiles(eqx.Module):
    median: Any
    log_range: Any
    batches: Any  # The number of batches in which each position varied.

    @classmethod
    def empty(cls, size: int) -> "Quartiles":
        return cls(*np.zeros((3, size), np.float32))

    def observed(self, rows: Float[Array, "batch size"]) -> "Quartiles":
        """Where most values are equal, the nearest other one gives the range. NaNs are left out."""
        rows = rows[:: max(1, len(rows) // _ROWS)][:_ROWS]
        ranks, count = jnp.sum(rows[None] <= rows[:, None], axis=1), jnp.sum(rows == rows, axis=0)
        places = jnp.stack([count // 4, count // 2, count - 1 - count // 4])
        low, median, high = jnp.min(jnp.where(ranks[None] > places[:, None], rows[None], jnp.inf), axis=1)
        gaps = jnp.abs(rows - median[None, :])
        width = jnp.where(high > low, high - low, jnp.min(jnp.where(gaps > 0, gaps, jnp.inf), axis=0))
        varied = (count > 1) & (width < jnp.inf)
        batches = self.batches + varied
        limit = jnp.where(batches > 1, 1 + _FREE_BATCHES / batches, jnp.inf)

        def pulled(old: Array, new: Array, limit: Array) -> Array:
            return jnp.where(varied, old + jnp.clip(new - old, -limit, limit) / batches, old)

        median = pulled(self.median, median, limit * jnp.exp(self.log_range))
        return Quartiles(median, pulled(self.log_range, jnp.log(width), limit), batches)

    def detail(self, values: Float[Array, "*batch size"], std: Float[Array, " size"]) -> Float[Array, "*batch size"]:
        """A term that restores the inliers' resolution where outliers inflate the standard deviation. Elsewhere 0."""
        own, shape = jnp.exp(self.log_range) / _STDS_IN_RANGE, (1,) * (values.ndim - 1) + (-1,)
        weight = jnp.where(self.batches > 0, jnp.maximum(1 - _FLATTENED * own / std, 0), 0)
        standard = (values - self.median.reshape(shape)) / own.reshape(shape)
        return weight.reshape(shape) * jnp.clip(standard, -_MOST_DETAIL, _MOST_DETAIL)
