"""FQF's learned levels (Yang et al. 2019)."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def fraction_edges(widths: Float[Array, "batch atom"]) -> Float[Array, "batch atom-1"]:
    """The levels between neighbouring atoms."""
    return jnp.cumsum(widths, axis=-1)[:, :-1]


def fraction_middles(widths: Float[Array, "batch atom"]) -> Float[Array, "batch atom"]:
    return jnp.cumsum(widths, axis=-1) - widths / 2


def fraction_entropy(logits: Float[Array, "batch atom"]) -> Float[Array, " batch"]:
    return -jnp.sum(jax.nn.softmax(logits) * jax.nn.log_softmax(logits), axis=-1)


def wasserstein_slope(
    at_edges: Float[Array, "batch edge"], at_middles: Float[Array, "batch edge+1"], signed: bool
) -> Float[Array, "batch edge"]:
    """The derivative of the 1-Wasserstein error by each edge. `signed` matters only where quantiles cross."""
    from_below, from_above = at_edges - at_middles[:, :-1], at_edges - at_middles[:, 1:]
    if not signed:
        return from_below + from_above
    previous = jnp.concatenate([at_middles[:, :1], at_edges[:, :-1]], axis=1)
    following = jnp.concatenate([at_edges[:, 1:], at_middles[:, -1:]], axis=1)
    return jnp.where(at_edges > previous, from_below, -from_below) + jnp.where(
        at_edges < following, from_above, -from_above
    )
