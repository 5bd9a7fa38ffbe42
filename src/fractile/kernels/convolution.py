"""Convolution, on images with the axes (batch, height, width, channel)."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fractile.kernels.control import materialize
from fractile.kernels.products import FLOATS_IN_PAGE, permuted, plain_product, product, transposed

Images = Float[Array, "batch _height _width _channel"]  # An axis with _ in front may differ within one call.
Kernel = Float[Array | np.ndarray, "side side inputs outputs"]
_FEW_CHANNELS = 12
_NARROW_MARGIN = 1.25  # The most input pixels for each output pixel at which a product over all of them pays.


def convolve(images: Images, kernel: Kernel, stride: int, precision: str) -> Images:
    """Without padding."""
    plain = partial(plain_convolve, stride=stride, precision=precision)
    return lax.platform_dependent(images, kernel, cpu=partial(_convolve_on_cpu, stride=stride), default=plain)


def plain_convolve(images: Images, kernel: Kernel, stride: int, precision: str = "float32") -> Images:
    operands = images.astype(precision), jnp.asarray(kernel, precision)
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(*operands, (stride, stride), "VALID", dimension_numbers=layout).astype(jnp.float32)


def _convolve_on_cpu(images: Images, kernel: Kernel, stride: int) -> Images:
    """Moving each stride x stride block into the channels leaves a small kernel with stride 1."""
    side, _, channels, outputs = kernel.shape
    if stride > 1:
        height, width = (size // stride for size in images.shape[1:3])
        blocks = images[:, : height * stride, : width * stride].reshape(-1, height, stride, width, stride * channels)
        images = materialize(blocks.swapaxes(2, 3).reshape(-1, height, width, stride * stride * channels))
        kernel = kernel.reshape(side // stride, stride, side // stride, stride * channels, outputs).swapaxes(1, 2)
        kernel = kernel.reshape(side // stride, side // stride, -1, outputs)
    if max(images.shape[1:3]) < 2 * len(kernel):  # XLA is up to ten times slower on so few pixels.
        return _by_patches(images, kernel)
    return _slide(images, kernel)


@jax.custom_vjp
def _slide(images: Images, kernel: Kernel) -> Images:
    return plain_convolve(images, kernel, 1) if kernel.shape[2] > _FEW_CHANNELS else _by_patches(images, kernel)


def _by_patches(images: Images, kernel: Kernel) -> Images:
    """With few channels, one product is twice as fast. Two neighbours share a patch where they can, to copy less."""
    side, _, channels, outputs = kernel.shape
    height, width = (size - side + 1 for size in images.shape[1:3])
    sharing = 2 if side % 2 and not width % 2 else 1
    blocks = images.reshape(-1, images.shape[1], images.shape[2] // sharing, sharing * channels)
    cells = [(y, x) for y in range(side) for x in range(math.ceil(side / sharing))]
    patches = jnp.concatenate([blocks[:, y : y + height, x : x + width // sharing] for y, x in cells], axis=-1)
    shifted = [jnp.pad(kernel, [(0, 0), (x, sharing - 1 - x), (0, 0), (0, 0)]) for x in range(sharing)]
    weight = materialize(jnp.concatenate(shifted, axis=-1).reshape(-1, sharing * outputs))
    return product(patches, weight, "float32").reshape(-1, height, width, outputs)


def _slide_backward(saved: tuple[Images, Kernel], outer: Images) -> tuple[Images, Kernel]:
    """XLA's own gradients are convolutions in other layouts, which run five times slower inside a loop."""
    images, kernel = saved
    has_narrow_margin = math.prod(images.shape[1:3]) <= _NARROW_MARGIN * math.prod(outer.shape[1:3])
    by_kernel = _kernel_gradient_by_product if has_narrow_margin else _kernel_gradient_by_convolution
    return _image_gradient(kernel, outer), by_kernel(images, outer)


def _image_gradient(kernel: Kernel, outer: Images) -> Images:
    """One product, whose parts are shifted and summed (col2im). A convolution would also multiply the padding."""
    side, _, channels, outputs = kernel.shape
    weight = permuted(jnp.asarray(kernel), 3, 0, 1, 2).reshape(outputs, -1)
    terms = materialize(plain_product(outer.reshape(-1, outputs), weight, "float32"))
    terms = materialize(terms.reshape(*outer.shape[:3], side, side, channels))
    margins = {(y, x): [(0, 0), (y, side - 1 - y), (x, side - 1 - x), (0, 0)] for y, x in np.ndindex(side, side)}
    return materialize(reduce(jnp.add, (jnp.pad(terms[:, :, :, y, x], margins[y, x]) for y, x in margins)))


def _kernel_gradient_by_product(images: Images, outer: Images) -> Kernel:
    """The images are the larger operand, and stay as they are. The other is transposed, and shifted for each cell."""
    (_, height, width, channels), outputs = images.shape, outer.shape[3]
    side, pixels = height - outer.shape[1] + 1, images.size // channels
    filled = jnp.pad(outer, [(0, 0), (0, side - 1), (0, side - 1), (0, 0)])
    rows = transposed(materialize(filled).reshape(pixels, outputs))
    shifts = [y * width + x for y, x in np.ndindex(side, side)]
    rows = materialize(jnp.pad(rows, [(0, 0), (shifts[-1], 0)]))
    shifted = materialize(jnp.concatenate([rows[:, shifts[-1] - shift :][:, :pixels] for shift in shifts]))
    gradient = plain_product(shifted, images.reshape(pixels, channels), "float32")
    return permuted(gradient.reshape(side, side, outputs, channels), 0, 1, 3, 2)


def _kernel_gradient_by_convolution(images: Images, outer: Images) -> Kernel:
    return permuted(plain_convolve(_channels_as_batch(images), permuted(outer, 1, 2, 0, 3), 1), 1, 2, 0, 3)


def _channels_as_batch(images: Images) -> Float[Array, "channel height width batch"]:
    """Images that lie whole pages apart evict each other from the cache, unless their pixels are gathered first."""
    if math.prod(images.shape[1:]) % FLOATS_IN_PAGE:
        return permuted(images, 3, 1, 2, 0)
    return permuted(permuted(permuted(images, 1, 2, 0, 3), 0, 1, 3, 2), 2, 0, 1, 3)


_slide.defvjp(lambda images, kernel: (_slide(images, kernel), (images, kernel)), _slide_backward)
