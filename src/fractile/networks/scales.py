"""Running scales of observations and rewards."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float


class Moments(eqx.Module):
    """The mean and variance of every batch seen, for each position on the last axis."""

    mean: Any
    variance: Any
    batches: Any

    @classmethod
    def empty(cls, size: int) -> "Moments":
        return cls(np.zeros(size, np.float32), np.zeros(size, np.float32), np.zeros((), np.float32))

    def observed(self, values: Float[Array, "*batch size"]) -> "Moments":
        rows = values.reshape(-1, values.shape[-1])
        share, gap = 1 / (self.batches + 1), rows.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * rows.var(axis=0)
        return Moments(self.mean + share * gap, variance, self.batches + 1)

    def spread(self, least_share_of_mean: float) -> Float[Array, " size"]:
        """The standard deviation, kept above a share of the mean so that constant values have a scale too."""
        spread = jnp.maximum(jnp.sqrt(self.variance), least_share_of_mean * jnp.abs(self.mean))
        return jnp.where(spread > 0, spread, 1)

    def standardized(self, values: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        shape = (1,) * (values.ndim - 1) + (-1,)
        return jnp.clip((values - self.mean.reshape(shape)) / self.spread(1e-5).reshape(shape), -10, 10)


class Scales(eqx.Module):
    """One entry for each leaf of the observation, and one for rewards. None where nothing is scaled."""

    obs: tuple[Moments | None, ...]
    reward: Moments | None
    least_unit: float = eqx.field(static=True, default=0.0)

    def reward_unit(self) -> Float[Array, ""]:
        """What a learned value of 1 is worth in the environment's rewards."""
        return jnp.float32(1) if self.reward is None else jnp.maximum(self.reward.spread(1)[0], self.least_unit)
