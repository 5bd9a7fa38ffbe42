"""Running scales of observations and rewards."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

# As shares of the mean: the spread that float32's rounding gives a constant, and the least that is magnified in full.
_ROUNDING, _FINEST = 1e-6, 1e-5


class Moments(eqx.Module):
    """The mean and variance of every batch seen, for each position on the last axis."""

    mean: Any
    variance: Any
    batches: Any  # Where values may be missing, each position counts its own.

    @classmethod
    def empty(cls, size: int, with_gaps: bool = False) -> "Moments":
        zeros = np.zeros(size, np.float32)
        return cls(zeros, zeros.copy(), np.zeros(size if with_gaps else (), np.float32))

    def observed(self, values: Float[Array, "*batch size"]) -> "Moments":
        rows = values.reshape(-1, values.shape[-1])
        if self.batches.ndim:
            weight: Any = jnp.mean(rows == rows, axis=0)
            mean, variance = (jnp.nan_to_num(moment(rows, axis=0)) for moment in (jnp.nanmean, jnp.nanvar))
            share = weight / jnp.maximum(self.batches + weight, 1e-30)
        else:
            weight, mean, variance, share = 1, rows.mean(axis=0), rows.var(axis=0), 1 / (self.batches + 1)
        gap = mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * variance
        return Moments(self.mean + share * gap, variance, self.batches + weight)

    def spread(self, least_share_of_mean: float) -> Float[Array, " size"]:
        """The standard deviation, kept above a share of the mean so that constant values have a scale too."""
        spread = jnp.maximum(jnp.sqrt(self.variance), least_share_of_mean * jnp.abs(self.mean))
        return jnp.where(spread > 0, spread, 1)

    def standardized(self, values: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        """A position that never varied gives 0, whatever comes later: no weight has learned what it means."""
        shape = (1,) * (values.ndim - 1) + (-1,)
        varies = (jnp.sqrt(self.variance) > _ROUNDING * jnp.abs(self.mean)).reshape(shape)
        standard = (values - self.mean.reshape(shape)) / self.spread(_FINEST).reshape(shape)
        return jnp.where(varies, jnp.clip(standard, -10, 10), 0)


class Scales(eqx.Module):
    """One entry for each leaf of the observation, and one for rewards. None where nothing is scaled."""

    obs: tuple[Moments | None, ...]
    reward: Moments | None
    least_unit: float = eqx.field(static=True, default=0.0)

    def reward_unit(self) -> Float[Array, ""]:
        """What a learned value of 1 is worth in the environment's rewards."""
        return jnp.float32(1) if self.reward is None else jnp.maximum(self.reward.spread(1)[0], self.least_unit)
