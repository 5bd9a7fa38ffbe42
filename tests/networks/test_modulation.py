import jax
import numpy as np
import pytest
from device_forms import DEVICES, form_for
from numpy.testing import assert_allclose

from fractile.kernels.modulation import modulated, plain_modulated


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("batch", "embeddings", "levels"), [(16, 1, 24), (16, 1, 3), (3, 3, 16), (1, 1, 16)])
def test_the_product_and_its_gradients_equal_the_plain_ones(batch, embeddings, levels, device):
    draw = np.random.default_rng(0).standard_normal
    features, embedded, outer = (
        draw(shape, np.float32) for shape in ((batch, 5), (embeddings, levels, 5), (batch, levels, 5))
    )

    def with_gradients(function):
        result, pull_back = jax.vjp(function, features, embedded)
        return result, *pull_back(outer)

    with form_for(device):
        fast = jax.jit(lambda: with_gradients(modulated))()
    for found, wanted in zip(fast, jax.jit(lambda: with_gradients(plain_modulated))(), strict=True):
        assert found.shape == wanted.shape
        assert_allclose(found, wanted, atol=1e-5)
