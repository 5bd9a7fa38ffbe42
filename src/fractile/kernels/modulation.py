"""Each state's features times each level's embedding: the largest array of an implicit head."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.kernels.control import materialize

Features = Float[Array, "batch feature"]
Embedded = Float[Array, "#batch level feature"]
Modulated = Float[Array, "batch level feature"]
# The associativity of a CPU cache. Summing more page-aligned rows than this evicts each line before its reuse.
_WAYS = 8


def plain_modulated(features: Features, embedded: Embedded) -> Modulated:
    return features[:, None, :] * embedded


modulated = jax.custom_vjp(plain_modulated)


def _backward(saved: tuple[Features, Embedded], outer: Modulated) -> tuple[Features, Embedded]:
    features, embedded = saved
    spread = jnp.broadcast_to(features[:, None, :], outer.shape)
    by_embedded = outer * spread if len(embedded) == len(outer) else _product_sums(outer, spread, 0)[None]
    return _product_sums(outer, jnp.broadcast_to(embedded, outer.shape), 1), by_embedded


modulated.defvjp(lambda *arrays: (plain_modulated(*arrays), arrays), _backward)


def _product_sums(left: Modulated, right: Modulated, axis: int) -> Float[Array, "_rows feature"]:
    def plain(left: Array, right: Array) -> Array:
        return jnp.sum(left * right, axis)

    if left.shape[axis] <= _WAYS or left.shape[axis] % _WAYS:
        return plain(left, right)
    return lax.platform_dependent(left, right, cpu=partial(_in_two_stages, axis=axis), default=plain)


def _in_two_stages(left: Modulated, right: Modulated, axis: int) -> Float[Array, "_rows feature"]:
    parts = zip(jnp.split(left, _WAYS, axis), jnp.split(right, _WAYS, axis))
    return jnp.sum(materialize(sum(first * second for first, second in parts)), axis)
