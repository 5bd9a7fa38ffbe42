import jax
import numpy as np
import pytest
from device_forms import DEVICES, form_for
from numpy.testing import assert_allclose

from fractile.kernels.pooling import halving_max_pool


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(1, 2), (7, 10), (6, 5)])
def test_each_window_gives_its_gradient_to_its_first_maximum(device, size):
    rng = np.random.default_rng(0)
    images = rng.integers(-4, 0, (2, *size, 3)).astype(np.float32)  # Full of ties, and below any padding of zeros.
    outer = rng.normal(size=(2, (size[0] + 1) // 2, (size[1] + 1) // 2, 3)).astype(np.float32)
    maxima, gradient = np.zeros_like(outer), np.zeros_like(images)
    for index in np.ndindex(outer.shape):
        image, y, x, channel = index
        near = [
            (image, *pixel, channel)
            for pixel in np.ndindex(size)
            if np.abs(np.subtract(pixel, (2 * y, 2 * x))).max() < 2
        ]
        first = max(near, key=images.__getitem__)
        maxima[index] = images[first]
        gradient[first] += outer[index]

    def traced_afresh(images, outer):
        result, pull_back = jax.vjp(halving_max_pool, images)
        return result, *pull_back(outer)

    with form_for(device):
        found = jax.jit(traced_afresh)(images, outer)
    assert_allclose(found[0], maxima)
    assert_allclose(found[1], gradient, atol=1e-6)
