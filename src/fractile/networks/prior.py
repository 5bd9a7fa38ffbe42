"""Fixed random functions that keep an ensemble's members apart where there is no data (Osband et al. 2018)."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.kernels.products import product
from fractile.networks.encoder import Encoded
from fractile.networks.initializers import Initializer
from fractile.networks.torsos import Shapes

_WIDTH = 64


class Prior(eqx.Module):
    """A value for each member and action, with a standard deviation of about `scale`.

    It reads the inputs and not the features, since a torso that learns could make all states look alike to it.
    """

    hidden: Float[Array, "input width"]
    output: Float[Array, "width member*action"]
    actions: int = eqx.field(static=True)

    def __init__(self, shapes: Shapes, members: int, actions: int, scale: float, initializer: Initializer) -> None:
        self.hidden = initializer.uniform(1, sum(map(math.prod, shapes.values())), _WIDTH)  # type: ignore[assignment]
        self.output = initializer.uniform(scale * math.sqrt(3 / _WIDTH), _WIDTH, members * actions)  # type: ignore[assignment]
        self.actions = actions

    def __call__(self, inputs: Encoded) -> Float[Array, "member batch action"]:
        flat = jnp.concatenate([inputs[name].reshape(len(inputs[name]), -1) for name in sorted(inputs)], axis=1)
        hidden = product(flat, self.hidden, "float32")
        hidden *= jax.lax.rsqrt(jnp.mean(hidden**2, axis=1, keepdims=True) + 1e-5)
        values = product(jax.nn.relu(hidden) * np.float32(2**0.5), self.output, "float32")
        return values.reshape(len(values), -1, self.actions).swapaxes(0, 1)
