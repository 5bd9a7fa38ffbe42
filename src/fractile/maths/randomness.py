"""Random keys that depend only on the seed, a name and a counter.

The keys are JAX's own, for users' parts and environments. Built-in parts draw from them by an integer hash, which XLA
fuses into whatever reads it. Each draw from `jax.random` is a loop of 60 operations that takes 0.2 s to compile.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv
from jaxtyping import Float, Int, UInt32

from fractile.kernels.control import materialize
from fractile.seeds import derived_seed


class KeySequence(NamedTuple):
    """Gives a key for each name. Distinct keys give independent draws, so they need no splitting."""

    seed: UInt32[Array, ""]
    counter: Int[Array, ""]
    scope: str = ""

    def within(self, name: str) -> "KeySequence":
        return self._replace(scope=f"{self.scope}/{name}")

    def key(self, name: str) -> Array:
        words = [self.seed ^ jnp.uint32(derived_seed(self.scope, name)), jnp.asarray(self.counter, jnp.uint32)]
        return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def _mixed(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser: one-to-one, and each input bit flips each output bit half the time."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits ^ (bits >> 16)


def random_bits(key: Array, shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
    """The key enters twice, so that two keys never give the same sequence at an offset."""
    seed, counter = jax.random.key_data(key)
    first = _mixed(_mixed(counter) + seed)
    positions = jnp.arange(math.prod(shape), dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    return materialize(_mixed(_mixed(positions + first) ^ _mixed(seed))).reshape(shape)


def uniform(key: Array, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Strictly between 0 and 1."""
    return _as_uniform(random_bits(key, shape))


def repeating_uniform(key: Array, shape: tuple[int, int], longest: int) -> Float[Array, "env draw"]:
    """Each row repeats itself for a power of 2 of vector steps, up to `longest`. The key's counter is in steps.

    Half of all steps are drawn afresh, and every doubling has an equal part of the rest, as with a tail of 1 / length.
    """
    doublings, (seed, counter) = longest.bit_length() - 1, jax.random.key_data(key)
    rows, columns = (jnp.arange(size, dtype=jnp.uint32) for size in shape)
    time, streams = counter // shape[0] + rows, _mixed(seed + rows * jnp.uint32(0x9E3779B9))
    scale = _mixed(streams + (time >> doublings)) % (2 * doublings) + 1
    scale = jnp.where(scale > doublings, 0, scale)
    first = _mixed(_mixed(time >> scale << scale) ^ streams)
    return _as_uniform(materialize(_mixed(first[:, None] + columns[None, :] * jnp.uint32(0x9E3779B9))))


def _as_uniform(bits: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    return ((bits >> 9).astype(jnp.float32) + 0.5) * 2**-23


def normal(key: Array, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    return materialize(math.sqrt(2) * erfinv(2 * uniform(key, (math.prod(shape),)) - 1)).reshape(shape)


def held(key: Array, period: int) -> Array:
    """A key that changes only every `period` counts, which gives temporally correlated noise with no state."""
    seed, counter = jax.random.key_data(key)
    return jax.random.wrap_key_data(jnp.stack([~seed, counter // period]), impl="threefry2x32")
