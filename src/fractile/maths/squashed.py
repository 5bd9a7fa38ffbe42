"""A normal distribution, squashed between -1 and 1 (Haarnoja et al. 2018)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Vectors = Float[Array, "batch dimension"]


class SquashedNormal(NamedTuple):
    mean: Vectors
    log_spread: Vectors

    def median(self) -> Vectors:
        return jnp.tanh(self.mean)

    def drawn(self, noise: Vectors) -> tuple[Vectors, Float[Array, " batch"]]:
        """The draw that standard normal noise gives, and the logarithm of its density."""
        free = self.mean + jnp.exp(self.log_spread) * noise
        log_slope = 2 * (math.log(2) - free - jax.nn.softplus(-2 * free))  # Finite where tanh has reached 1.
        log_density = -(noise**2 + math.log(2 * math.pi)) / 2 - self.log_spread - log_slope
        return jnp.tanh(free), log_density.sum(axis=1)
