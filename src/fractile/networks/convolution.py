"""Convolution, on images with the axes (batch, height, width, channel)."""

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.maths.control import stored
from fractile.networks.initializers import Initializer
from fractile.networks.products import biased, product, transposed

Images = Float[Array, "batch height width channel"]
Kernel = Float[Array, "side side inputs outputs"]
_FEW_CHANNELS = 12
_FLOATS_IN_PAGE = 1_024


def _convolve_natively(
    images: Images, kernel: Kernel, stride: int, precision: str = "float32", **options: Any
) -> Images:
    operands = images.astype(precision), kernel.astype(precision)
    options = {"padding": "VALID", "dimension_numbers": ("NHWC", "HWIO", "NHWC")} | options
    return lax.conv_general_dilated(*operands, (stride, stride), **options).astype(jnp.float32)


def _convolve_on_cpu(images: Images, kernel: Kernel, stride: int) -> Images:
    """Moving each stride x stride block into the channels leaves a small kernel with stride 1."""
    side, _, channels, outputs = kernel.shape
    if stride > 1:
        height, width = (size // stride for size in images.shape[1:3])
        blocks = images[:, : height * stride, : width * stride].reshape(-1, height, stride, width, stride * channels)
        images = stored(blocks.swapaxes(2, 3).reshape(-1, height, width, stride * stride * channels))
        kernel = kernel.reshape(side // stride, stride, side // stride, stride * channels, outputs).swapaxes(1, 2)
        kernel = kernel.reshape(side // stride, side // stride, -1, outputs)
    if max(images.shape[1:3]) < 2 * len(kernel):  # XLA is up to ten times slower on so few pixels.
        return _by_patches(images, kernel)
    return _slide(images, kernel)


@jax.custom_vjp
def _slide(images: Images, kernel: Kernel) -> Images:
    return _convolve_natively(images, kernel, 1) if kernel.shape[2] > _FEW_CHANNELS else _by_patches(images, kernel)


def _by_patches(images: Images, kernel: Kernel) -> Images:
    """With few channels, one product is twice as fast. Two neighbours share a patch where they can, to copy less."""
    side, _, channels, outputs = kernel.shape
    height, width = (size - side + 1 for size in images.shape[1:3])
    sharing = 2 if side % 2 and not width % 2 else 1
    blocks = images.reshape(-1, images.shape[1], images.shape[2] // sharing, sharing * channels)
    cells = [(y, x) for y in range(side) for x in range(math.ceil(side / sharing))]
    patches = jnp.concatenate([blocks[:, y : y + height, x : x + width // sharing] for y, x in cells], axis=-1)
    shifted = [jnp.pad(kernel, [(0, 0), (x, sharing - 1 - x), (0, 0), (0, 0)]) for x in range(sharing)]
    weight = stored(jnp.concatenate(shifted, axis=-1).reshape(-1, sharing * outputs))
    return product(patches, weight, "float32").reshape(-1, height, width, outputs)


def _channels_as_batch(images: Images) -> Float[Array, "channel height width batch"]:
    """Images that lie whole pages apart evict each other from the cache, unless their pixels are gathered first."""
    if math.prod(images.shape[1:]) % _FLOATS_IN_PAGE:
        return transposed(images, 3, 1, 2, 0)
    by_pixel = transposed(images, 1, 2, 0, 3)
    return transposed(by_pixel.reshape(-1, by_pixel.shape[3])).reshape(-1, *by_pixel.shape[:3])


def _slide_backward(saved: tuple[Images, Kernel], outer: Images) -> tuple[Images, Kernel]:
    """Both gradients as convolutions in the forward layout. Inside a loop, XLA runs any other five times slower."""
    images, kernel = saved
    flipped, margins = transposed(kernel[::-1, ::-1], 0, 1, 3, 2), [(len(kernel) - 1,) * 2] * 2
    by_kernel = _convolve_natively(_channels_as_batch(images), transposed(outer, 1, 2, 0, 3), 1)
    return _convolve_natively(outer, flipped, 1, padding=margins), transposed(by_kernel, 1, 2, 0, 3)


_slide.defvjp(lambda images, kernel: (_slide(images, kernel), (images, kernel)), _slide_backward)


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
        self.weight = initializer.weight(side * side * inputs, outputs, side * side).reshape(
            side, side, inputs, outputs
        )
        self.bias = initializer.bias(side * side * inputs, outputs)
        self.direction = initializer.uniform(1, outputs) if spectral_norm else None
        self.stride, self.padding, self.precision = stride, padding, precision

    def __call__(self, images: Images, relu: bool = False) -> Images:
        side = self.weight.shape[0]
        if self.padding == "same":
            images = _padded(images, side, self.stride)
        if min(images.shape[1:3]) < side:
            raise FractileError(
                f"The image is too small for this torso: a {side} x {side} convolution meets {images.shape[1]} x "
                f"{images.shape[2]} pixels. Choose another torso or padding = same, or check the setting channels."
            )
        result = lax.platform_dependent(
            images,
            self.kernel(),
            cpu=lambda images, kernel: _convolve_on_cpu(images, kernel, self.stride),
            default=partial(_convolve_natively, stride=self.stride, precision=self.precision),
        )
        rows = biased(stored(result.reshape(-1, result.shape[-1])), self.bias)
        return stored(jax.nn.relu(rows) if relu else rows).reshape(result.shape)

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
