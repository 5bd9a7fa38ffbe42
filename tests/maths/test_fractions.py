from functools import partial

import from_papers
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from tiny_agents import agent_for, vector_task

from fractile.maths.fractions import fraction_edges, fraction_entropy, fraction_middles, wasserstein_slope
from fractile.networks.architecture import Role


def skewed(taus):
    return 10 * taus**4


def wasserstein_error(logits):
    """Between `skewed` and one atom at the middle of each fraction, by its integral 2 tau^5."""
    edges = np.concatenate([[0], softmax(logits[0]).cumsum()])
    middles = (edges[:-1] + edges[1:]) / 2
    return 2 * np.sum(edges[:-1] ** 5 + edges[1:] ** 5 - 2 * middles**5)


def fraction_gradient(logits, signed=True):
    edges, pull_back = jax.vjp(lambda logits: fraction_edges(jax.nn.softmax(logits)), logits)
    middles = fraction_middles(jax.nn.softmax(logits))
    return pull_back(wasserstein_slope(skewed(edges), skewed(middles), signed))[0]


@pytest.mark.parametrize("signed", [False, True])
def test_the_gradient_is_that_of_the_wasserstein_error(signed):
    logits = np.random.default_rng(0).normal(size=(1, 6))
    expected = [from_papers.slope_along(wasserstein_error, logits, axis) for axis in np.eye(6)]
    assert_allclose(jax.jit(partial(fraction_gradient, signed=signed))(logits), [expected], atol=1e-5)


def test_the_two_rules_differ_where_quantiles_cross():
    rng = np.random.default_rng(0)
    at_edges, at_middles = rng.normal(size=(3, 6)), rng.normal(size=(3, 7))
    slopes = [jax.jit(partial(wasserstein_slope, signed=signed))(at_edges, at_middles) for signed in (False, True)]
    for signed, found in enumerate(slopes):
        expected = [from_papers.wasserstein_slope(*state, signed) for state in zip(at_edges, at_middles)]
        assert_allclose(found, expected, atol=1e-6)
    assert not np.allclose(*slopes)


def test_learned_fractions_beat_even_ones_and_crowd_where_the_quantile_function_is_steep():
    learner = agent_for(vector_task(1, 2), head="proposed", fraction_learning_rate=0.01).learners["active"]
    optimizer, even = learner.optimizers[Role.FRACTIONS], np.zeros((1, 6), np.float32)

    def step(index, carry):
        return optimizer.step(carry[0], {"logits": fraction_gradient(carry[0]["logits"])}, carry[1], index, 0.0, None)

    learn = jax.jit(lambda params: jax.lax.fori_loop(0, 300, step, (params, optimizer.transformation.init(params))))
    learned = np.asarray(learn({"logits": even})[0]["logits"], float)
    assert wasserstein_error(learned) < 0.75 * wasserstein_error(even)
    assert (np.diff(softmax(learned[0])) < 0).all()


def test_edges_middles_and_entropy():
    widths = np.array([[0.5, 0.25, 0.25]])
    assert_allclose(jax.jit(fraction_edges)(widths), [[0.5, 0.75]])
    assert_allclose(jax.jit(fraction_middles)(widths), [[0.25, 0.625, 0.875]])
    assert_allclose(jax.jit(fraction_entropy)(np.log(widths) + 3), [1.5 * np.log(2)], rtol=1e-6)
