"""Max pooling, on images with the axes (batch, height, width, channel)."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax

from fractile.maths.control import stored
from fractile.networks.convolution import Images


def halving_max_pool(images: Images) -> Images:
    """3 x 3 windows with stride 2, padded by 1."""
    return lax.platform_dependent(images, cpu=_halve_on_cpu, default=_halve)


def _halve(images: Images) -> Images:
    return lax.reduce_window(images, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))


def _halve_forward(images: Images) -> tuple[Images, tuple[Images, Images]]:
    maxima = _halve(images)
    return maxima, (images, maxima)


def _halve_backward(saved: tuple[Images, Images], outer: Images) -> tuple[Images]:
    """Gives each window's gradient to its first maximum. XLA's own scatter does the same, seven times slower."""
    images, maxima = saved
    (rows, columns, channels), (height, width) = images.shape[1:], maxima.shape[1:3]
    padded = jnp.pad(images, [(0, 0), (1, rows % 2), (1, columns % 2), (0, 0)], constant_values=-jnp.inf)
    winner = jnp.zeros(maxima.shape, jnp.int32)
    for cell in reversed(range(9)):
        y, x = divmod(cell, 3)
        winner = jnp.where(padded[:, y : y + 2 * height - 1 : 2, x : x + 2 * width - 1 : 2] == maxima, cell, winner)
    winner, outer = stored((winner, outer))

    def share(y: int, x: int) -> Images:
        """Moved so that a window's first row and column fall on the last ones of the window before."""
        up, left = int(y == 0), int(x == 0)
        return jnp.pad(jnp.where(winner == 3 * y + x, outer, 0)[:, up:, left:], [(0, 0), (0, up), (0, left), (0, 0)])

    parities = (1,), (0, 2)  # An even pixel is in the middle of one window, and an odd one on the edges of two.
    lines = [jnp.concatenate([sum(share(y, x) for y in ys for x in xs) for xs in parities], -1) for ys in parities]
    return (stored(jnp.stack(lines, axis=2)).reshape(-1, 2 * height, 2 * width, channels)[:, :rows, :columns],)


_halve_on_cpu = jax.custom_vjp(_halve)
_halve_on_cpu.defvjp(_halve_forward, _halve_backward)


def adaptive_max_pool(images: Images, cells: int) -> Images:
    """Pools to at most cells x cells, with PyTorch's windows."""

    def along(images: Images, axis: int) -> Images:
        size = images.shape[axis]
        if size <= cells:
            return images
        spans = [(cell * size // cells, math.ceil((cell + 1) * size / cells)) for cell in range(cells)]
        return jnp.stack([lax.slice_in_dim(images, *span, axis=axis).max(axis=axis) for span in spans], axis=axis)

    return reduce(along, (1, 2), images)
