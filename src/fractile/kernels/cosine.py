"""The cosine of a level's embedding."""

import math

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def cos_pi(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """cos(pi x) to 1e-6, by a polynomial. On a CPU, XLA's own cosine makes a small IQN a quarter slower."""
    angle = jnp.pi * (0.5 - jnp.abs(x - 2 * jnp.floor(x / 2 + 0.5)))  # In [-pi/2, pi/2], with the same sine.
    series = jnp.zeros_like(angle)
    for power in range(11, 0, -2):
        series = 1 / math.factorial(power) - angle * angle * series
    return angle * series


def plain_cos_pi(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.cos(jnp.pi * x)
