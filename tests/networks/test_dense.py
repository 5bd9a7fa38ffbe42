import equinox as eqx
import from_papers
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fractile.config.building.layers import initializer_for
from fractile.networks.dense import Dense, with_noise

RNG = np.random.default_rng(0)


def dense(inputs, outputs, precision="float32", **options):
    return Dense(inputs, outputs, initializer_for("fan_in", np.random.default_rng(1)), precision, **options)


@jax.jit
def output_and_gradients(layer, x, outer):
    y, pull_back = jax.vjp(lambda layer, x: layer(x), layer, x)
    by_layer, by_input = pull_back(outer)
    return y, by_input, by_layer.weight, by_layer.bias


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs"), [((1,), 4, 3), ((3, 7), 5, 2), ((32,), 130, 67), ((600,), 36, 16), ((9,), 2, 700)]
)
def test_the_product_and_its_gradients_match_numpy(batch, inputs, outputs):
    layer, x, outer = dense(inputs, outputs), RNG.normal(size=(*batch, inputs)), RNG.normal(size=(*batch, outputs))
    rows, outer_rows = x.reshape(-1, inputs), outer.reshape(-1, outputs)
    expected = x @ layer.weight + layer.bias, outer @ layer.weight.T, rows.T @ outer_rows, outer_rows.sum(axis=0)
    for found, wanted in zip(output_and_gradients(layer, x, outer), expected):
        assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max())


def test_bfloat16_products_are_close_to_float32_and_give_float32():
    x, outer = RNG.normal(size=(7, 40)), RNG.normal(size=(7, 9))
    rough, exact = (output_and_gradients(dense(40, 9, precision), x, outer) for precision in ("bfloat16", "float32"))
    assert not np.array_equal(rough[0], exact[0])
    for found, wanted in zip(rough, exact):
        assert found.dtype == np.float32
        assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())


def test_layer_norm_and_its_gradient():
    gain, shift = RNG.normal(size=(2, 6))
    layer = eqx.tree_at(lambda layer: (layer.gain, layer.shift), dense(4, 6, layer_norm=True), (gain, shift))
    (x, direction), outer = RNG.normal(size=(2, 3, 4)), RNG.normal(size=(3, 6))

    def plain(x):
        return from_papers.layer_norm(x @ layer.weight + layer.bias, gain, shift)

    y, by_input, *_ = jax.device_get(output_and_gradients(layer, x, outer))
    assert_allclose(y, plain(x), atol=1e-5)
    assert_allclose(np.sum(by_input * direction), np.sum(outer * from_papers.slope_along(plain, x, direction)), 1e-4)


def test_a_noisy_layer_starts_at_its_noise_scale_and_is_plain_without_a_draw():
    layer, x = dense(16, 3, noise_scale=0.4), RNG.normal(size=(2, 16))
    assert_allclose(layer.weight_noise, np.full((16, 3), 0.1))
    assert_allclose(layer.bias_noise, np.full(3, 0.1))
    assert_allclose(jax.jit(Dense.__call__)(layer, x), x @ layer.weight + layer.bias, atol=1e-6)


def test_noise_is_factorised_into_signed_roots_of_normal_draws_and_differs_between_layers():
    layer, plain = dense(300, 1_000, noise_scale=0.5), dense(2, 2)
    first, second, untouched = jax.device_get(jax.jit(with_noise)((layer, layer, plain), jax.random.key(0)))
    outgoing = (first.bias - layer.bias) / layer.bias_noise
    weight_noise = (first.weight - layer.weight) / layer.weight_noise
    incoming = weight_noise @ outgoing / (outgoing @ outgoing)
    assert_allclose(weight_noise, np.outer(incoming, outgoing), atol=1e-5)
    for factors in (incoming, outgoing):
        draws = np.sign(factors) * factors**2
        assert_allclose([draws.mean(), draws.std(), np.abs(draws).mean()], [0, 1, np.sqrt(2 / np.pi)], atol=0.15)
    assert abs(np.corrcoef(outgoing, second.bias - layer.bias)[0, 1]) < 0.1
    assert abs(np.corrcoef(outgoing[:300], incoming)[0, 1]) < 0.2
    assert_array_equal(untouched.weight, plain.weight)
