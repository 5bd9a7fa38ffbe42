"""Random streams that depend on nothing but the seed, a name and a counter."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int, UInt32

from fractile.seeds import derived_seed


class Stream(NamedTuple):
    """Gives a key for each name. Threefry is a block cipher, so distinct keys give independent draws without the
    splitting that would take a fifth of a second to compile each time."""

    seed: UInt32[Array, ""]
    counter: Int[Array, ""]
    scope: str = ""

    def within(self, name: str) -> "Stream":
        return self._replace(scope=f"{self.scope}/{name}")

    def key(self, name: str) -> Array:
        words = [self.seed ^ jnp.uint32(derived_seed(self.scope, name)), jnp.asarray(self.counter, jnp.uint32)]
        return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")
