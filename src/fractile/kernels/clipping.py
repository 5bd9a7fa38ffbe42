"""Clipping by two selections. The reference is `jnp.clip`."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def quick_clip(x: Float[Array, "*shape"], low: Array | float, high: Array | float) -> Float[Array, "*shape"]:
    """A NaN stays one. XLA's own minimum and maximum also look for a NaN in the bound, which takes longer."""
    raised = jnp.where(x < low, low, x)
    return jnp.where(raised > high, high, raised)
