import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fractile.networks.scales import Background, Moments, Scales


@jax.jit
def moments_of(batches):
    empty = Moments.empty(batches.shape[-1])
    return jax.lax.scan(lambda moments, batch: (moments.observed(batch), None), empty, batches)[0]


def test_running_moments_are_those_of_everything_seen():
    batches = np.random.default_rng(0).normal([1_000, 0, -2], [1, 1e-3, 5], (40, 7, 3)) + np.arange(40)[:, None, None]
    moments = moments_of(batches)
    assert_allclose(moments.mean, batches.mean(axis=(0, 1)), rtol=1e-5)
    assert_allclose(moments.variance, batches.var(axis=(0, 1)), rtol=1e-4)


def test_observations_are_standardised_and_limited_and_one_that_never_varied_is_ignored():
    moments = moments_of(np.array([[[1.0, 0, 7], [5, 0, 7]]]))
    found = jax.jit(Moments.standardized)(moments, np.array([[4.0, 0, 7.007], [1e6, 2, -7]]))
    assert_allclose(found, [[0.5, 0, 0], [10, 0, 0]])


def test_a_background_leaves_what_moves_and_keeps_rare_colours_apart():
    rng, scale = np.random.default_rng(0), Background.empty((40, 40, 2))
    scenery = rng.uniform(0, 100, (40, 40, 2)).astype(np.float32)

    def frames(*brightness):
        images = np.tile(scenery, (len(brightness), 1, 1, 1))
        images[np.arange(len(brightness)), *rng.integers(40, size=(2, len(brightness))), 0] += brightness
        return images

    for _ in range(200):
        scale = jax.jit(Background.observed)(scale, frames(150, 150, 100, 100)[:, None])
    found = np.asarray(scale.standardized(frames(150, 100)[:, :, :, None]))[:, :, :, 0]
    assert_allclose(found.max(axis=(1, 2, 3)), [10, 6.67], atol=0.1)
    assert np.quantile(np.abs(found), 0.99) < 0.05 and not found[..., 1].any()


def test_rounding_does_not_make_a_constant_vary():
    moments = moments_of(np.broadcast_to(np.float32([0.1, 9.81, 123_456.7]), (2_000, 100, 3)))
    assert not moments.standardized(1.001 * moments.mean).any()


def test_missing_values_are_left_out_of_the_moments():
    batches = np.random.default_rng(0).normal(400, 3, (50, 4, 2))
    batches[np.random.default_rng(1).random(batches.shape) < [0.8, 0]] = np.nan
    moments = jax.lax.scan(lambda own, batch: (own.observed(batch), None), Moments.empty(2, with_gaps=True), batches)[0]
    assert_allclose(moments.mean, np.nanmean(batches, axis=(0, 1)), rtol=1e-5)
    assert_allclose(moments.variance, np.nanvar(batches, axis=(0, 1)), rtol=1e-3)


@pytest.mark.parametrize(("rewards", "unit"), [((-1, 5), 3), ((-4, -4), 4), ((0, 0), 1)])
def test_the_reward_unit_is_the_standard_deviation_or_else_the_size_of_a_steady_reward(rewards, unit):
    scales = Scales((), moments_of(np.array(rewards, float).reshape(1, 2, 1)))
    assert_allclose(jax.jit(Scales.reward_unit)(scales), unit)
