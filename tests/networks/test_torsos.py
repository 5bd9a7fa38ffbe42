import math

import from_papers
import jax
import numpy as np
import pytest
from from_papers import relu
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from tiny_agents import architecture_for

from fractile.networks.architecture import Role, named_arrays
from fractile.networks.convolution import with_fresh_directions
from fractile.networks.dense import Dense
from fractile.timestep import Inputs

RNG = np.random.default_rng(0)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def features(architecture, params, *leaves):
    stacks = tuple(leaf[:, None] for leaf in leaves)
    return np.asarray(
        jax.jit(lambda params, stacks: architecture.bind(params).features(Inputs(stacks)))(params, stacks)
    )


def convolved(params, name, images, stride=1, padding="same"):
    return from_papers.convolve(images, params[f"{name}.weight"], stride, padding) + params[f"{name}.bias"]


@pytest.mark.parametrize(
    ("shape", "settings", "count"),
    [
        ((4, 84, 84), {}, 3_136),
        ((4, 84, 84), {"padding": "same"}, 7_744),
        ((4, 84, 84), {"torso": "impala", "impala_pool": 6}, 2_304),
        ((4, 84, 84), {"patchify": True}, 1_024),
        ((160, 160, 3), {"patchify": True}, 3_136),
        ((10, 10, 4), {}, 1_024),
        ((10, 10, 4), {"torso": "mlp"}, 400),
    ],
)
def test_published_feature_counts(shape, settings, count):
    assert architecture_for(pixels(*shape), hidden=(), head="scalar", **settings).shapes[
        "head.readout.advantage.output.weight"
    ].shape == (count, 3)


@pytest.mark.parametrize(("shape", "patchify", "first"), [((44, 52, 2), False, 4), ((42, 48, 2), True, 3)])
def test_the_nature_torso_is_three_convolutions_of_the_image_over_255(shape, patchify, first):
    architecture = architecture_for(pixels(*shape), torso="nature", patchify=patchify, filters=(3, 4, 5), hidden=(6,))
    params, images = architecture.init(0), RNG.integers(256, size=(2, *shape), dtype=np.uint8)
    expected = images / 255
    for layer, stride in enumerate((first, 2, 1)):
        expected = relu(convolved(params, f"torso.images.image0.layers.{layer}", expected, stride, "valid"))
    assert expected.any()
    assert_allclose(features(architecture, params, images), expected.reshape(2, -1), atol=1e-6)


@pytest.mark.parametrize(("size", "patchify"), [((40, 43), False), ((64, 37), False), ((64, 71), True)])
def test_the_nature_torso_sees_the_last_row_and_column_of_any_size(size, patchify):
    architecture = architecture_for(pixels(*size, 1), torso="nature", patchify=patchify, filters=(8, 8, 8), hidden=(6,))
    images = np.repeat(RNG.integers(256, size=(1, *size, 1), dtype=np.uint8), 3, axis=0)
    images[1, -1] ^= 255
    images[2, :, -1] ^= 255
    plain, *changed = features(architecture, architecture.init(0), images)
    assert all(np.abs(other - plain).max() > 1e-5 for other in changed)


def test_the_impala_torso_pools_and_adds_residual_blocks():
    architecture = architecture_for(pixels(13, 10, 2), torso="impala", filters=(4,), impala_pool=3, hidden=(6,))
    params, images = architecture.init(0), RNG.integers(256, size=(2, 13, 10, 2), dtype=np.uint8)

    def layer(index, images):
        return convolved(params, f"torso.images.image0.stages.0.{index}", images)

    def spans(size):
        return [slice(math.floor(cell * size / 3), math.ceil((cell + 1) * size / 3)) for cell in range(3)]

    padded = np.pad(layer(0, images / 255), [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    x = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    for first in (1, 3):
        x = x + layer(first + 1, relu(layer(first, relu(x))))
    cells = [relu(x)[:, rows, columns].max(axis=(1, 2)) for rows in spans(7) for columns in spans(5)]
    assert_allclose(features(architecture, params, images), np.concatenate(cells, axis=1), atol=1e-6)


def test_power_iteration_finds_the_first_singular_vector_of_the_residual_convolutions_alone():
    architecture = architecture_for(pixels(8, 8, 2), torso="impala", filters=(3,), spectral_norm=True, hidden=())
    params = architecture.init(0)
    refresh = jax.jit(lambda params: named_arrays(with_fresh_directions(architecture.bind(params))))
    for _ in range(300):
        params = refresh(params)
    directions = architecture.having(params, Role.UNTRAINED)
    assert sorted(directions) == [f"torso.images.image0.stages.0.{layer}.direction" for layer in (1, 2, 3, 4)]
    for name, direction in jax.device_get(directions).items():
        matrix = params[name.replace("direction", "weight")].reshape(27, 3)
        assert_allclose(np.linalg.norm(matrix @ direction), np.linalg.norm(matrix, 2), rtol=1e-4)


def test_both_views_of_one_image_give_the_same_features():
    images = RNG.integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    first, last = (architecture_for(pixels(*shape), filters=(3, 2), hidden=()) for shape in ((4, 84, 84), (84, 84, 4)))
    params = first.init(0)
    expected = features(first, params, images)
    assert expected.any()
    assert_allclose(features(last, params, np.moveaxis(images, 1, 3)), expected, atol=1e-6)


@pytest.mark.parametrize("channels", ["first", "last"])
def test_a_setting_places_the_channels_of_a_cube_and_flags_are_not_divided_by_255(channels):
    space = spaces.Box(0, 1, (10, 10, 10), bool)
    architecture = architecture_for(space, channels=channels, filters=(2,), hidden=())
    params, images = architecture.init(0), RNG.random((2, 10, 10, 10)) < 0.3
    arranged = np.moveaxis(images, 1, 3) if channels == "first" else images
    expected = relu(convolved(params, "torso.images.image0.layers.0", arranged, padding="valid"))
    assert_allclose(features(architecture, params, images), expected.reshape(2, -1), atol=1e-6)


def test_stacked_frames_become_further_channels_and_share_each_channels_scale():
    architecture = architecture_for(pixels(6, 7, 2), frames=3, filters=(4,), hidden=(), normalize_observations=True)
    scales = {"scales.obs.0.mean": np.float32([100, 50]), "scales.obs.0.variance": np.float32([40, 80]) ** 2}
    params, stacks = architecture.init(0) | scales, RNG.integers(256, size=(2, 3, 6, 7, 2), dtype=np.uint8)
    found = jax.jit(lambda params, stacks: architecture.bind(params).features(Inputs((stacks,))))(params, stacks)
    images = np.concatenate([(stacks[:, frame] - [100, 50]) / [40, 80] for frame in range(3)], axis=-1)
    expected = relu(convolved(params, "torso.images.image0.layers.0", images, padding="valid"))
    assert_allclose(found, expected.reshape(2, -1), atol=1e-5)


def test_discrete_observations_are_one_hot_from_their_start():
    space = spaces.Tuple([spaces.Discrete(3, start=10), spaces.MultiDiscrete([2, 3], start=[0, -1])])
    architecture = architecture_for(space, hidden=())
    found = features(architecture, architecture.init(0), np.int32([10, 12]), np.int32([[1, -1], [0, 1]]))
    assert_array_equal(found, [[1, 0, 0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0, 0, 1]])


@pytest.mark.parametrize("hidden", [(), (6,), (6, 4)])
def test_a_category_that_is_looked_up_gives_the_values_and_gradients_of_its_one_hot_code(hidden):
    def outputs_and_gradients(space, obs, lookups):
        architecture = architecture_for(space, head="table", quantiles=2, hidden=hidden, dueling=True)
        layers = jax.tree.leaves(architecture.skeleton, is_leaf=lambda node: isinstance(node, Dense))
        assert any(getattr(layer, "reads_one_hot", False) for layer in layers) == lookups

        def total(params):
            network = architecture.bind(params)
            return (network.head.means(network.features(Inputs((obs[:, None],))), None) ** 2).sum()

        return jax.tree.leaves(jax.jit(jax.value_and_grad(total))(architecture.init(0)))

    seen = np.array([4, 0, 4, 2])
    looked_up = outputs_and_gradients(spaces.Discrete(5, start=3), seen + 3, lookups=True)
    multiplied = outputs_and_gradients(spaces.Box(0, 1, (5,)), np.eye(5, dtype=np.float32)[seen], lookups=False)
    for own, expected in zip(looked_up, multiplied, strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-6)
