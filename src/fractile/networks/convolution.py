"""Convolution and pooling, on images with the axes (batch, height, width, channel)."""

import math
from functools import partial, reduce
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.networks.initializers import Initializer
from fractile.networks.products import product

Images = Float[Array, "batch height width channel"]
Kernel = Float[Array, "side side inputs outputs"]


def _windows(images: Images, side: int, stride: int) -> list[Images]:
    """For each cell of a square window, the pixels that it meets as the window slides."""
    height, width = (size - side + 1 for size in images.shape[1:3])
    return [images[:, y : y + height : stride, x : x + width : stride] for y in range(side) for x in range(side)]


def _convolve_by_patches(images: Images, kernel: Kernel, stride: int, precision: str) -> Images:
    """For a CPU, where XLA's own convolution is about five times slower inside a loop."""
    side, _, channels, outputs = kernel.shape
    if stride > 1 and side % stride == 0:
        # Moving each stride x stride block into the channels leaves a small kernel with stride 1.
        height, width = (size // stride for size in images.shape[1:3])
        blocks = images[:, : height * stride, : width * stride].reshape(-1, height, stride, width, stride * channels)
        images = blocks.swapaxes(2, 3).reshape(-1, height, width, stride * stride * channels)
        kernel = kernel.reshape(side // stride, stride, side // stride, stride * channels, outputs).swapaxes(1, 2)
        side, stride = side // stride, 1
    return product(jnp.concatenate(_windows(images, side, stride), axis=-1), kernel.reshape(-1, outputs), precision)


def _convolve_natively(images: Images, kernel: Kernel, stride: int, precision: str) -> Images:
    operands = images.astype(precision), kernel.astype(precision)
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(*operands, (stride, stride), "VALID", dimension_numbers=layout).astype(jnp.float32)


def _padded(images: Images, side: int, stride: int) -> Images:
    """TensorFlow's SAME padding."""
    totals = [max((math.ceil(size / stride) - 1) * stride + side - size, 0) for size in images.shape[1:3]]
    return jnp.pad(images, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])


class Convolution(eqx.Module):
    """With spectral normalisation, `direction` estimates the kernel's first singular vector (Miyato et al. 2018)."""

    weight: Any
    bias: Any
    direction: Any
    stride: int = eqx.field(static=True)
    padding: str = eqx.field(static=True)
    precision: str = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        side: int,
        initializer: Initializer,
        precision: str = "float32",
        *,
        stride: int = 1,
        padding: str = "same",
        spectral_norm: bool = False,
    ) -> None:
        self.weight = initializer.weight(side * side * inputs, outputs).reshape(side, side, inputs, outputs)
        self.bias = initializer.bias(side * side * inputs, outputs)
        self.direction = initializer.uniform(1, outputs) if spectral_norm else None
        self.stride, self.padding, self.precision = stride, padding, precision

    def __call__(self, images: Images) -> Images:
        side = self.weight.shape[0]
        if self.padding == "same":
            images = _padded(images, side, self.stride)
        if min(images.shape[1:3]) < side:
            raise FractileError(
                f"The image is too small for this torso: a {side} x {side} convolution meets {images.shape[1]} x "
                f"{images.shape[2]} pixels. Choose another torso or padding = same, or check the setting channels."
            )
        options: dict[str, Any] = {"stride": self.stride, "precision": self.precision}
        result = lax.platform_dependent(
            images,
            self.kernel(),
            cpu=partial(_convolve_by_patches, **options),
            default=partial(_convolve_natively, **options),
        )
        return result + self.bias[None, None, None, :]

    def kernel(self) -> Kernel:
        if self.direction is None:
            return self.weight
        left, right = lax.stop_gradient(power_iteration(self.weight, self.direction))
        return self.weight / (left @ self.weight.reshape(len(left), -1) @ right)


def power_iteration(kernel: Kernel, direction: Float[Array, " outputs"]) -> tuple[Array, Array]:
    """One step towards the kernel's first left and right singular vectors."""

    def unit(vector: Array) -> Array:
        return vector / (jnp.sqrt(jnp.sum(vector**2)) + 1e-12)

    matrix = kernel.reshape(-1, kernel.shape[-1])
    left = unit(matrix @ direction)
    return left, unit(left @ matrix)


def halving_max_pool(images: Images) -> Images:
    """3 x 3 windows with stride 2, padded by 1."""
    return lax.reduce_window(images, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))


def adaptive_max_pool(images: Images, cells: int) -> Images:
    """Pools to at most cells x cells, with PyTorch's windows."""

    def along(images: Images, axis: int) -> Images:
        size = images.shape[axis]
        if size <= cells:
            return images
        spans = [(cell * size // cells, math.ceil((cell + 1) * size / cells)) for cell in range(cells)]
        return jnp.stack([lax.slice_in_dim(images, *span, axis=axis).max(axis=axis) for span in spans], axis=axis)

    return reduce(along, (1, 2), images)
