import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from tiny_agents import architecture_for


def first_layer(initializer, seed=0, inputs=100):
    params = architecture_for(spaces.Box(-1, 1, (inputs,)), initializer=initializer, hidden=(300, 2)).init(seed)
    return params["torso.dense.0.weight"], params["torso.dense.0.bias"]


def assert_uniform(values, limit):
    assert_allclose([values.min(), values.max(), values.std() * 3**0.5], [-limit, limit, limit], rtol=0.05)


@pytest.mark.parametrize(
    ("initializer", "limit"), [("fan_in", 0.1), ("dopamine", 0.1316), ("glorot", 0.015**0.5), ("he", 0.06**0.5)]
)
def test_uniform_initializers_have_their_published_limits(initializer, limit):
    weight, bias = first_layer(initializer)
    assert_uniform(weight, limit)
    assert_uniform(bias, 0.1 if initializer == "fan_in" else 0)


@pytest.mark.parametrize(("initializer", "limit"), [("fan_in", 1 / 6), ("glorot", (6 / (9 * (4 + 64))) ** 0.5)])
def test_a_convolutions_fans_count_every_cell_of_its_kernel(initializer, limit):
    architecture = architecture_for(spaces.Box(0, 1, (6, 6, 4)), initializer=initializer, filters=(64,), hidden=())
    assert_uniform(architecture.init(0)["torso.images.image0.layers.0.weight"], limit)


@pytest.mark.parametrize("inputs", [100, 400])
def test_orthogonal_weights_have_the_gain_of_a_relu(inputs):
    assert_allclose(np.linalg.svd(first_layer("orthogonal", inputs=inputs)[0], compute_uv=False), 2**0.5, rtol=1e-5)


def test_the_seed_decides_the_weights():
    first, again, other = (first_layer("fan_in", seed)[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
