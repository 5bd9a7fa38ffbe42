"""The grid that follows the returns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fractile.maths.atoms import Atoms, project
from fractile.maths.grid import even_grid, followed_ends

START = jnp.array([-1.0, 1.0])


def after(updates, target, usable=None):
    return np.asarray(jax.lax.fori_loop(0, updates, lambda _, ends: followed_ends(ends, target, usable), START))


def test_the_grid_is_even_from_end_to_end():
    np.testing.assert_allclose(even_grid(jnp.array([-2.0, 4.0]), 4), [-2, 0, 2, 4], atol=1e-6)


@pytest.mark.parametrize("span", [(-300, 20), (0.2, 0.3), (99, 101), (-7, -5)])
def test_the_ends_settle_at_the_lowest_and_highest_target(span):
    target = Atoms.equal(jnp.linspace(*span, 6).reshape(2, 3))
    np.testing.assert_allclose(after(15_000, target), span, rtol=1e-3)


def test_it_widens_in_far_fewer_updates_than_it_narrows():
    low, high = after(100, Atoms.equal(jnp.array([[0.0, 50.0]])))
    assert low < -0.9 and high > 49


def test_it_comes_to_rest_sooner_than_the_learning_rate():
    target = Atoms.equal(jnp.array([[-1.0, 101.0]]))
    full, late = (float(followed_ends(START, target, None, share)[1]) - 1 for share in (1.0, 0.1))
    assert late == pytest.approx(full / 100, rel=1e-3)


def test_negligible_atoms_and_unusable_transitions_do_not_count():
    values = jnp.array([[-1.0, 1.0, 500.0], [-900.0, 0.0, 0.0]])
    target = Atoms(values, jnp.array([[0.5, 0.499, 0.001], [0.5, 0.25, 0.25]]))
    np.testing.assert_allclose(after(200, target, jnp.array([True, False])), START)
    np.testing.assert_allclose(after(200, target, jnp.array([False, False])), START)


@pytest.mark.parametrize("value", [0.0, 1.0, -1e4])
def test_a_return_that_never_varies_keeps_its_mean_on_the_grid(value):
    target = Atoms.equal(jnp.full((1, 1), value))
    grid = even_grid(jnp.asarray(after(30_000, target)), 101)
    assert (np.diff(grid) > 0).all()
    assert float(project(target, grid)[0] @ grid) == pytest.approx(value, rel=1e-3, abs=1e-6)
