from functools import partial

import from_papers
import jax
import numpy as np
import pytest
from device_forms import DEVICES, form_for
from numpy.testing import assert_allclose

from fractile.maths.regression import huber
from fractile.parts import Atoms, quantile_loss


def loss_and_gradient(predicted, taus, targets, weights, kappa, outer=1.0):
    def both(predicted, taus, targets, weights, outer):
        loss, pull_back = jax.vjp(lambda theta: quantile_loss(theta, taus, Atoms(targets, weights), kappa), predicted)
        return loss, pull_back(outer)[0]

    arrays = predicted, taus, targets, weights, np.broadcast_to(outer, len(predicted))
    return jax.device_get(jax.jit(both)(*(np.asarray(array, np.float32) for array in arrays)))


def problem(batch=3, quantiles=5, atoms=11):
    rng = np.random.default_rng(0)
    predicted, targets = 2 * rng.normal(size=(batch, quantiles)), 2 * rng.normal(size=(batch, atoms))
    return predicted, rng.random((batch, quantiles)), targets, rng.dirichlet(np.ones(atoms), batch)


@pytest.mark.parametrize(
    ("kappa", "loss", "gradient"),
    [
        (0.0, 1.800000, (-0.166667, -0.25, -0.083333)),
        (0.5, 1.556667, (-0.15, -0.225, -0.108333)),
        (1.0, 1.346042, (-0.1375, -0.175, -0.116667)),
        (2.0, 0.987708, (-0.129167, -0.15625, -0.139583)),
    ],
)
def test_worked_values(kappa, loss, gradient):
    found = loss_and_gradient([[-1, 0.5, 2]], [[1 / 6, 1 / 2, 5 / 6]], [[-0.7, 0.9, 1.8, 4]], [[0.25] * 4], kappa)
    assert_allclose(found[0], [loss], atol=1e-6)
    assert_allclose(found[1], [gradient], atol=1e-6)


@pytest.mark.parametrize(("kappa", "expected"), [(2.0, 0.5), (0.0, 0.75)])
def test_the_huber_term_is_divided_by_kappa(kappa, expected):
    loss, gradient = loss_and_gradient([[0], [3]], [[0.25]], [[3], [3]], [[1], [1]], kappa)
    assert_allclose(loss, [expected, 0])
    assert_allclose(gradient, [[-0.25], [0]])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kappa", "sizes"), [(0.0, (3, 5, 11)), (0.3, (2, 37, 19)), (1.0, (7, 4, 1))])
def test_each_form_matches_the_sum_over_all_pairs(device, kappa, sizes):
    arrays, outer = problem(*sizes), np.arange(1.0, sizes[0] + 1)
    with form_for(device):
        loss, gradient = loss_and_gradient(*arrays, kappa, outer)
    assert_allclose(loss, from_papers.quantile_loss(*arrays, kappa), rtol=1e-5)
    assert_allclose(gradient, outer[:, None] * from_papers.quantile_gradient(*arrays, kappa), atol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kappa", [0.0, 2.0])
def test_it_matches_rlax_which_does_not_divide_by_kappa(kappa):
    rlax = pytest.importorskip("rlax")
    predicted, taus, targets, weights = problem()
    theirs = jax.vmap(jax.value_and_grad(partial(rlax.quantile_regression_loss, huber_param=kappa)))
    ours = loss_and_gradient(predicted, taus, targets, np.full_like(weights, 1 / weights.shape[1]), kappa)
    for found, expected in zip(ours, jax.device_get(jax.jit(theirs)(predicted, taus, targets))):
        assert_allclose(found * (kappa or 1), expected, rtol=1e-5, atol=1e-6)


def test_the_level_belongs_to_the_prediction_so_the_order_of_targets_means_nothing():
    predicted, taus, targets, weights = problem(quantiles=6, atoms=6)
    order = [3, 5, 0, 2, 1, 4]
    plain = loss_and_gradient(predicted, taus, targets, weights, 1.0)
    shuffled = loss_and_gradient(predicted, taus, targets[:, order], weights[:, order], 1.0)
    for found, expected in zip(shuffled, plain):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_small_kappa_tends_to_pure_quantile_regression():
    assert_allclose(loss_and_gradient(*problem(), 1e-4)[0], from_papers.quantile_loss(*problem(), 0), rtol=1e-3)


def test_only_the_prediction_receives_a_gradient():
    def total(predicted, taus, targets, weights):
        return quantile_loss(predicted, taus, Atoms(targets, weights), 1.0).sum()

    gradients = jax.device_get(jax.jit(jax.grad(total, (0, 1, 2, 3)))(*problem()))
    assert [gradient.any() for gradient in gradients] == [True, False, False, False]


def test_huber_and_its_gradient():
    errors = np.array([-3, -1, -0.5, 0, 0.2, 2])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(huber)))(errors)
    assert_allclose(values, [2.5, 0.5, 0.125, 0, 0.02, 1.5], rtol=1e-6)
    assert_allclose(slopes, [-1, -1, -0.5, 0, 0.2, 1], rtol=1e-6)
