"""A convolution layer, on images with the axes (batch, height, width, channel)."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.kernels.control import materialize
from fractile.kernels.convolution import Images, Kernel, convolve
from fractile.kernels.products import biased
from fractile.networks.architecture import Tree, untrained
from fractile.networks.initializers import Initializer


def _padded(images: Images, side: int, stride: int) -> Images:
    """TensorFlow's SAME padding."""
    totals = [max((math.ceil(size / stride) - 1) * stride + side - size, 0) for size in images.shape[1:3]]
    return jnp.pad(images, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])


class Convolution(eqx.Module):
    """With spectral normalisation, `direction` estimates the kernel's first singular vector (Miyato et al. 2018)."""

    weight: Any
    bias: Any
    stride: int = eqx.field(static=True)
    padded: bool = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    direction: Any = untrained()

    def __init__(
        self,
        inputs: int,
        outputs: int,
        side: int,
        initializer: Initializer,
        precision: str = "float32",
        *,
        stride: int = 1,
        padded: bool = True,
        spectral_norm: bool = False,
    ) -> None:
        self.weight = initializer.weight(side * side * inputs, outputs, side * side).reshape(
            side, side, inputs, outputs
        )
        self.bias = initializer.bias(side * side * inputs, outputs)
        self.direction = initializer.uniform(1, outputs) if spectral_norm else None
        self.stride, self.padded, self.precision = stride, padded, precision

    def __call__(self, images: Images, relu: bool = False) -> Images:
        side = self.weight.shape[0]
        if self.padded:
            images = _padded(images, side, self.stride)
        if min(images.shape[1:3]) < side:
            raise FractileError(
                f"The image is too small for this torso: a {side} x {side} convolution meets {images.shape[1]} x "
                f"{images.shape[2]} pixels. Choose another torso or padding = same, or check the setting channels."
            )
        result = convolve(images, self.kernel(), self.stride, self.precision)
        rows = biased(materialize(result.reshape(-1, result.shape[-1])), self.bias)
        return materialize(jax.nn.relu(rows) if relu else rows).reshape(result.shape)

    def kernel(self) -> Kernel:
        if self.direction is None:
            return self.weight
        left, right = lax.stop_gradient(power_iteration(self.weight, self.direction))
        return self.weight / (left @ self.weight.reshape(len(left), -1) @ right)


def with_fresh_directions(module: Tree) -> Tree:
    """One more step of power iteration, in every convolution that has spectral normalisation."""

    def is_normalised(node: object) -> bool:
        return isinstance(node, Convolution) and node.direction is not None

    def refreshed(layer: Convolution) -> Convolution:
        return eqx.tree_at(lambda layer: layer.direction, layer, power_iteration(layer.weight, layer.direction)[1])

    return jax.tree.map(lambda node: refreshed(node) if is_normalised(node) else node, module, is_leaf=is_normalised)


def power_iteration(kernel: Kernel, direction: Float[Array | np.ndarray, " outputs"]) -> tuple[Array, Array]:
    """One step towards the kernel's first left and right singular vectors."""

    def unit(vector: Array) -> Array:
        return vector / (jnp.sqrt(jnp.sum(vector**2)) + 1e-12)

    matrix = jnp.asarray(kernel).reshape(-1, kernel.shape[-1])
    left = unit(matrix @ direction)
    return left, unit(left @ matrix)
