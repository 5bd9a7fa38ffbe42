"""Max pooling, on images with the axes (batch, height, width, channel)."""

import jax
import jax.numpy as jnp
from jax import lax

from fractile.kernels.control import materialize
from fractile.kernels.convolution import Images


def halving_max_pool(images: Images) -> Images:
    """3 x 3 windows with stride 2, padded by 1."""
    return lax.platform_dependent(images, cpu=_halve_on_cpu, default=plain_halving_max_pool)


def plain_halving_max_pool(images: Images) -> Images:
    return lax.reduce_window(images, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))


def _halve_forward(images: Images) -> tuple[Images, tuple[Images, Images]]:
    maxima = plain_halving_max_pool(images)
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
    winner, outer = materialize((winner, outer))

    def share(y: int, x: int) -> Images:
        """Moved so that a window's first row and column fall on the last ones of the window before."""
        up, left = int(y == 0), int(x == 0)
        return jnp.pad(jnp.where(winner == 3 * y + x, outer, 0)[:, up:, left:], [(0, 0), (0, up), (0, left), (0, 0)])

    parities = (1,), (0, 2)  # An even pixel is in the middle of one window, and an odd one on the edges of two.
    lines = [jnp.concatenate([sum(share(y, x) for y in ys for x in xs) for xs in parities], -1) for ys in parities]
    return (materialize(jnp.stack(lines, axis=2)).reshape(-1, 2 * height, 2 * width, channels)[:, :rows, :columns],)


_halve_on_cpu = jax.custom_vjp(plain_halving_max_pool)
_halve_on_cpu.defvjp(_halve_forward, _halve_backward)
