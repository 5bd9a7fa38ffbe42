"""Dense layers, plain and noisy."""

import copy
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.kernels.control import materialize
from fractile.kernels.products import biased, one_hot_product, product, row_means
from fractile.maths.randomness import normal
from fractile.networks.initializers import Initializer

Module = TypeVar("Module")


class Dense(eqx.Module):
    """A linear map, then LayerNorm if it has a gain. A short bias is repeated across the outputs."""

    weight: Any
    bias: Any
    weight_noise: Any
    bias_noise: Any
    gain: Any
    shift: Any
    precision: str = eqx.field(static=True)
    reads_one_hot: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        initializer: Initializer,
        precision: str = "float32",
        *,
        layer_norm: bool = False,
        noise_scale: float | None = None,
        biases: int | None = None,
    ) -> None:
        self.weight = initializer.weight(inputs, outputs)
        self.bias = initializer.bias(inputs, biases or outputs)
        self.weight_noise, self.bias_noise = (
            None if noise_scale is None else np.full_like(array, noise_scale * inputs**-0.5)
            for array in (self.weight, self.bias)
        )
        self.gain = np.ones(outputs, np.float32) if layer_norm else None
        self.shift = np.zeros(outputs, np.float32) if layer_norm else None
        self.precision = precision

    def __call__(self, x: Float[Array, "*batch inputs"], relu: bool = False) -> Float[Array, "*batch outputs"]:
        multiply = one_hot_product if self.reads_one_hot else product
        y = biased(multiply(x.reshape(-1, x.shape[-1]), self.weight, self.precision), self.full_bias())
        if self.gain is not None:
            centred = y - row_means(y)[:, None]
            standard = centred * materialize(jax.lax.rsqrt(row_means(centred**2) + 1e-5))[:, None]
            y = biased(standard * self.gain[None, :], self.shift)
        return materialize(jax.nn.relu(y) if relu else y).reshape(*x.shape[:-1], y.shape[1])

    def linear(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        """The linear map alone. Whatever reads it adds the bias as it goes, which saves a pass over a large result."""
        return biased(materialize(product(x, self.weight, self.precision)), self.full_bias())

    def restarted(self, weight_factor: float, bias: float) -> "Dense":
        start = self.weight * np.float32(weight_factor), np.full_like(self.bias, bias)
        return eqx.tree_at(lambda layer: (layer.weight, layer.bias), self, start)

    def for_one_hot(self) -> "Dense":
        """The same layer, faster, for inputs that are each one one-hot code."""
        layer = copy.copy(self)
        object.__setattr__(layer, "reads_one_hot", True)
        return layer

    def full_bias(self) -> Float[Array | np.ndarray, " outputs"]:
        repeats = self.weight.shape[1] // self.bias.shape[0]
        return self.bias if repeats == 1 else jnp.tile(self.bias, repeats)


def with_noise(module: Module, key: Array) -> Module:
    """Folds one draw of factorised noise (Fortunato et al. 2018) into the weights of every noisy layer."""

    def is_noisy(node: Any) -> bool:
        return isinstance(node, Dense) and node.weight_noise is not None

    nodes, structure = jax.tree.flatten(module, is_leaf=is_noisy)
    sizes = [size for node in nodes if is_noisy(node) for size in node.weight.shape[-2:]]
    if not sizes:
        return module
    draws = normal(key, (sum(sizes),))
    factors = iter(jnp.split(jnp.sign(draws) * jnp.sqrt(jnp.abs(draws)), np.cumsum(sizes[:-1])))

    def folded(layer: Dense) -> Dense:
        incoming, outgoing = next(factors), next(factors)
        weight = layer.weight + layer.weight_noise * jnp.broadcast_to(jnp.outer(incoming, outgoing), layer.weight.shape)
        bias = layer.bias + layer.bias_noise * jnp.broadcast_to(outgoing[: layer.bias.shape[-1]], layer.bias.shape)
        return eqx.tree_at(lambda dense: (dense.weight, dense.bias), layer, (weight, bias))

    return jax.tree.unflatten(structure, [folded(node) if is_noisy(node) else node for node in nodes])
