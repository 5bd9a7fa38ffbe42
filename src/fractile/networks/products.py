"""The matrix product behind every layer."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def product(
    x: Float[Array, "*batch inputs"], weight: Float[Array, "inputs outputs"], precision: str
) -> Float[Array, "*batch outputs"]:
    rows = x.reshape(-1, x.shape[-1])
    result = jnp.dot(rows.astype(precision), jnp.asarray(weight, precision), preferred_element_type=jnp.float32)
    return result.reshape(*x.shape[:-1], weight.shape[1])
