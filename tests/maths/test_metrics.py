from functools import partial

import from_papers
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fractile.maths.metrics import Ksme, Mico, Pairs, implicit_kernel, squared_angle, squared_distance
from fractile.maths.regression import huber

METRICS = {
    "ksme": (Ksme(), from_papers.ksme_kernel),
    "cosine": (Ksme(Pairs.cosine), partial(from_papers.ksme_kernel, similarity="cosine")),
    "implicit": (
        Ksme(implicit_kernel(squared_distance, 0.7)),
        partial(from_papers.ksme_kernel, explicit=False, beta=0.7),
    ),
    "implicit angle": (
        Ksme(implicit_kernel(squared_angle, 0.7)),
        partial(from_papers.ksme_kernel, explicit=False, distance="cosine", beta=0.7),
    ),
    "mico": (Mico(beta=0.7), partial(from_papers.mico_distance, beta=0.7)),
}
X, Y = np.random.default_rng(0).normal(size=(3, 5)), np.random.default_rng(1).normal(size=(4, 5))


@jax.jit(static_argnums=0)
def worked(metric):
    online, target, following = np.array([[[1.0, 0], [1, 2]], [[1, 1], [0, 1]], [[0.5, 0], [1, 1]]], np.float32)
    predicted = metric.between(Pairs.all(online, target))
    goal = metric.immediate(1 - np.eye(2)) + 0.9 * metric.between(Pairs.all(following, following))
    return predicted, goal, huber(predicted - goal).mean()


def test_ksmes_worked_values():
    predicted, goal, loss = worked(Ksme())
    assert_allclose(predicted, [[1, 0], [3, 2]])
    assert_allclose(goal, [[1.225, 0.95], [0.95, 2.8]], rtol=1e-6)
    assert_allclose(loss, 0.586641, atol=1e-6)


def test_micos_worked_loss():
    assert_allclose(worked(Mico())[2], 0.744430, atol=2e-5)


@pytest.mark.parametrize("name", METRICS)
def test_matrix_products_give_what_each_pair_gives_alone(name):
    metric, between = METRICS[name]
    found, distances = jax.jit(lambda x, y: (metric.between(Pairs.all(x, y)), metric.separation(Pairs.all(x, y))))(X, Y)
    assert_allclose(found, [[between(x, y) for y in Y] for x in X], atol=1e-5)
    factor = -0.5 if name == "mico" else 1
    expected = [[factor * (between(x, x) + between(y, y) - 2 * between(x, y)) for y in Y] for x in X]
    assert_allclose(distances, expected, atol=1e-3)  # The angle of a vector to itself is the root of a rounding error.


@pytest.mark.parametrize("name", METRICS)
def test_equal_and_zero_features_have_finite_gradients(name):
    features = np.array([[0.0, 0], [3, 4], [3, 4], [1, 0]])
    gradient = jax.jit(jax.grad(lambda x, y: METRICS[name][0].between(Pairs.all(x, y)).sum()))(features, features)
    assert np.isfinite(gradient).all()
