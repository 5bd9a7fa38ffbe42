from functools import partial

import equinox as eqx
import from_papers
import jax
import numpy as np
import pytest
from device_forms import DEVICES, form_for
from numpy.testing import assert_allclose

from fractile import FractileError
from fractile.config.building.layers import initializer_for
from fractile.networks.convolution import Convolution


def convolution(side, precision="float32", channels=3, **options):
    return Convolution(channels, 5, side, initializer_for("fan_in", np.random.default_rng(0)), precision, **options)


def output_and_gradients(layer, images, outer):
    def traced_afresh(layer, images, outer):
        result, pull_back = jax.vjp(lambda layer, images: layer(images), layer, images)
        by_layer, by_image = pull_back(outer)
        return result, by_image, by_layer.weight, by_layer.bias

    return jax.device_get(jax.jit(traced_afresh)(layer, images, outer))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("side", "stride", "padding", "channels", "size"),
    [
        (3, 1, "valid", 4, (13, 18)),
        (2, 1, "valid", 9, (13, 18)),
        (3, 1, "same", 13, (13, 18)),
        (8, 4, "valid", 4, (13, 18)),
        (8, 4, "same", 1, (13, 18)),
        (4, 2, "same", 1, (13, 18)),
        (3, 1, "valid", 16, (8, 8)),  # An image fills a page of memory.
        (2, 1, "valid", 13, (13, 18)),  # A narrow margin.
        (3, 1, "valid", 13, (24, 20)),
        (3, 1, "same", 13, (3, 2)),
        (3, 1, "same", 13, (1, 3)),
        (4, 2, "valid", 4, (7, 6)),
    ],
)
def test_each_form_and_its_gradients_match_a_sliding_window(device, side, stride, padding, channels, size):
    rng, layer = np.random.default_rng(1), convolution(side, channels=channels, stride=stride, padded=padding == "same")
    plain = partial(from_papers.convolve, stride=stride, padding=padding)
    images, other_images = rng.normal(size=(2, 2, *size, channels))
    other_kernel = rng.normal(size=layer.weight.shape)
    expected = plain(images, layer.weight) + layer.bias
    outer = rng.normal(size=expected.shape)
    with form_for(device):
        result, by_image, by_kernel, by_bias = output_and_gradients(layer, images, outer)
    assert_allclose(result, expected, atol=1e-5)
    assert_allclose(by_bias, outer.sum(axis=(0, 1, 2)), atol=1e-4)
    # A convolution is linear in each operand, so its slope along a direction is the convolution of that direction.
    assert_allclose(np.sum(by_image * other_images), np.sum(outer * plain(other_images, layer.weight)), atol=1e-3)
    assert_allclose(np.sum(by_kernel * other_kernel), np.sum(outer * plain(images, other_kernel)), atol=1e-2)


def test_bfloat16_on_a_gpu_is_close_to_float32():
    rng = np.random.default_rng(1)
    images, outer = rng.normal(size=(2, 6, 7, 3)), rng.normal(size=(2, 6, 7, 5))
    with form_for("gpu"):
        rough, exact = (output_and_gradients(convolution(3, kind), images, outer) for kind in ("bfloat16", "float32"))
    assert not np.array_equal(rough[0], exact[0])
    for found, wanted in zip(rough, exact):
        assert found.dtype == np.float32
        assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())


def test_spectral_normalisation_divides_by_the_largest_singular_value_and_the_gradient_knows_it():
    rng, layer = np.random.default_rng(1), convolution(3, spectral_norm=True)
    layer = eqx.tree_at(lambda layer: layer.direction, layer, np.linalg.svd(layer.weight.reshape(27, 5))[2][0])
    images, outer, direction = (rng.normal(size=shape) for shape in ((2, 4, 6, 3), (2, 4, 6, 5), layer.weight.shape))

    def plain(kernel):
        return from_papers.convolve(images, kernel / np.linalg.norm(kernel.reshape(27, 5), 2), padding="same")

    result, _, by_kernel, _ = output_and_gradients(layer, images, outer)
    assert_allclose(result, plain(layer.weight) + layer.bias, atol=1e-5)
    slope = from_papers.slope_along(plain, layer.weight, direction)
    assert_allclose(np.sum(by_kernel * direction), np.sum(outer * slope), rtol=1e-3)


def test_an_image_smaller_than_the_kernel_is_refused():
    with pytest.raises(FractileError, match="too small"):
        jax.eval_shape(lambda images: convolution(8, padded=False)(images), np.zeros((1, 7, 20, 3), np.float32))
