import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

from fractile.maths.randomness import KeySequence, normal, repeating_uniform, uniform


@pytest.fixture(scope="module")
def draws():
    """Uniform draws with the axes (seed, counter, name, position), for neighbouring seeds and counters."""

    def draw(seed, counter):
        rng = KeySequence(seed, counter)
        keys = rng.key("a"), rng.key("b"), rng.within("scope").key("a")
        return jnp.stack([uniform(key, (64,)) for key in keys])

    every = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))
    return np.asarray(jax.jit(every)(np.arange(16, dtype=np.uint32), np.arange(128)))


def assert_even(cells, count):
    """A chi-squared test, at five standard deviations."""
    expected = cells.size / count
    statistic = np.sum((np.bincount(cells.ravel(), minlength=count) - expected) ** 2) / expected
    assert abs(statistic - (count - 1)) < 5 * np.sqrt(2 * (count - 1))


def test_draws_are_even_and_strictly_between_zero_and_one(draws):
    assert 0 < draws.min() < draws.max() < 1
    assert_even((draws * 1_024).astype(int), 1_024)


@pytest.mark.parametrize("axis", range(4), ids=["seed", "counter", "name", "position"])
def test_neighbouring_draws_are_independent(draws, axis):
    cells = (np.moveaxis(draws, axis, 0) * 32).astype(int)
    for start in (0, 1):
        assert_even(32 * cells[start:-1:2] + cells[start + 1 :: 2], 1_024)


def test_normal_draws_are_normal():
    found = np.asarray(jax.jit(lambda key: normal(key, (100, 1_000)))(jax.random.key(0)), float)
    assert_even((ndtr(found) * 256).astype(int), 256)


def test_repeating_draws_stay_uniform_and_independent_and_last_a_heavy_tailed_time():
    def draw(step):
        return repeating_uniform(KeySequence(np.uint32(3), 4 * step).key("a"), (4, 2), 16)

    draws = np.asarray(jax.jit(jax.vmap(draw))(np.arange(40_000)))
    columns = draws.reshape(len(draws), -1).T
    assert np.abs(np.corrcoef(columns) - np.eye(8)).max() < 0.05 and abs(np.mean(draws < 0.1) - 0.1) < 0.01
    lengths = np.diff(np.flatnonzero(np.diff(draws[:, 0, 0])))
    shares = [lengths[lengths == length].sum() / lengths.sum() for length in (1, 2, 4, 8, 16)]
    assert shares == pytest.approx([0.5, 0.125, 0.125, 0.125, 0.125], abs=0.03)
