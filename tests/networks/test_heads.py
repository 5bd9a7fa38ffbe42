"""Each head's outputs. Their losses are tested with whole updates, in tests/agents."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from numpy_learner import NumpyNetwork, shaken
from tiny_agents import architecture_for

from fractile.config.settings.learner import LearnerSettings
from fractile.kernels.cosine import cos_pi
from fractile.maths.randomness import KeySequence
from fractile.timestep import Inputs

SPACE = spaces.Box(-1, 1, (5,))
OBS = np.random.default_rng(0).normal(size=(2, 5))
SIZES = {"hidden": (6, 9), "quantiles": 7, "cosines": 4}


def outputs(architecture, params):
    def forward(params, obs):
        network = architecture.bind(params)
        features = network.features(Inputs((obs[:, None],)))
        levels = network.head.levels(features, None, "policy")
        return network.head.atoms(features, levels), network.head.means(features, levels)

    return jax.device_get(jax.jit(forward)(params, OBS))


@pytest.mark.parametrize(
    "options", [{}, {"dueling": True, "shared_bias": True, "layer_norm": True}], ids=["plain", "all"]
)
@pytest.mark.parametrize("head", ["scalar", "categorical", "table", "implicit", "proposed"])
def test_atoms_match_the_paper_and_the_quick_means_match_the_atoms(head, options):
    architecture = architecture_for(SPACE, head=head, **SIZES, **options)
    params = shaken(architecture.init(0), seed=1)
    atoms, means = outputs(architecture, params)
    network, count = NumpyNetwork(LearnerSettings(head=head, **SIZES, **options), params), atoms.values.shape[-1]
    features = network.features(OBS)
    levels = network.proposal(features) if head == "proposed" else np.tile((np.arange(count) + 0.5) / count, (2, 1))
    values, probabilities = network.atoms(features, levels)
    assert_allclose(atoms.values, values, atol=2e-5)
    assert_allclose(atoms.probabilities, probabilities, atol=1e-6)
    assert_allclose(means, np.sum(values * probabilities, axis=-1), atol=2e-5)


def test_a_shared_bias_is_one_for_all_actions():
    shapes = architecture_for(SPACE, head="scalar", shared_bias=True, **SIZES).shapes
    assert shapes["head.readout.advantage.output.bias"].shape == (1,)


def test_fractions_start_nearly_even():
    architecture = architecture_for(SPACE, head="proposed", **SIZES)
    assert_allclose(outputs(architecture, architecture.init(0))[0].probabilities, 1 / 7, rtol=0.03)


def test_the_polynomial_cosine():
    x = np.concatenate([np.linspace(0, 64, 20_001), np.linspace(64, 4_096, 20_001)]).astype(np.float32)
    assert_allclose(jax.jit(cos_pi)(x), np.cos(np.pi * x.astype(float)), atol=1e-6)


def levels_for(purpose, rows=500, **options):
    architecture = architecture_for(SPACE, head="implicit", stratified_levels=True, **SIZES, **options)
    head = architecture.bind(architecture.init(0)).head
    return np.asarray(head.levels(np.zeros((rows, 6)), KeySequence(np.uint32(0), np.int32(0)).key(purpose), purpose))


@pytest.mark.parametrize(("purpose", "count"), [("predict", 7), ("target", 3)])
def test_stratified_levels_are_uniform_with_one_in_each_stratum(purpose, count):
    strata, within = np.divmod(levels_for(purpose, target_quantiles=3) * count, 1)
    assert (strata == np.arange(count)).all()
    assert_allclose(np.quantile(within, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.04)


def test_stratified_levels_choose_actions_at_the_midpoints():
    assert_allclose(levels_for("choose", acting_quantiles=4), [[0.125, 0.375, 0.625, 0.875]])


@pytest.mark.parametrize("head", ["implicit", "proposed"])
def test_a_neutral_embedding_starts_with_nearly_the_same_value_at_every_level(head):
    def spread(neutral):
        architecture = architecture_for(SPACE, head=head, neutral_embedding=neutral, **SIZES)
        return outputs(architecture, architecture.init(0))[0].values.std(axis=-1).mean()

    assert 0 < spread(True) < spread(False) / 3


@pytest.mark.parametrize("options", [{}, {"shared_bias": True}, {"dueling": True}])
def test_shared_levels_without_a_hidden_layer_give_the_values_and_gradients_of_repeated_ones(options):
    architecture = architecture_for(SPACE, head="implicit", hidden=(), cosines=4, **options)
    params, rng = shaken(architecture.init(0), seed=1), np.random.default_rng(2)
    levels, features = rng.random((1, 7), np.float32), OBS.astype(np.float32)

    def weighted_sum(params, features, levels):
        values = architecture.bind(params).head.function(features, levels)
        return (values * np.cos(np.arange(values.size)).reshape(values.shape)).sum(), values

    outcome = jax.jit(jax.grad(weighted_sum, argnums=(0, 1), has_aux=True))
    shared, repeated = (jax.tree.leaves(outcome(params, features, own)) for own in (levels, levels.repeat(2, 0)))
    for own, expected in zip(shared, repeated, strict=True):
        assert_allclose(own, expected, atol=2e-5)
