"""A few far observations or rewards must leave the ordinary ones their scale."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fractile.maths.value_transform import NO_KNEE, ValueTransform
from fractile.networks.reward_scale import RewardScale
from fractile.networks.scales import Moments


@jax.jit
def after(scale, batches):
    return jax.lax.scan(lambda own, batch: (own.observed(batch), None), scale, batches)[0]


def with_far(ordinary, far, share):
    return np.where(np.random.default_rng(1).random(ordinary.shape) < share, far, ordinary).astype(np.float32)


NORMAL = np.random.default_rng(0).normal(size=(300, 128, 1))


@pytest.mark.parametrize(("far", "share"), [(1e6, 0.001), (-9_999, 0.05)])
def test_far_observations_do_not_flatten_the_others(far, share):
    moments = after(Moments.empty(1, robust=True), with_far(20 + 3 * NORMAL, far, share))
    found = moments.standardized(np.float32([[17], [20], [23], [far]]))[:, 0]
    assert_allclose(np.diff(found[:3]), 1, rtol=0.25)
    assert 5 < abs(found[3]) <= 15


def test_observations_without_far_values_are_standardised_as_ever():
    batches = np.concatenate([NORMAL, NORMAL > 1, np.exp(NORMAL)], axis=2).astype(np.float32)
    robust, plain = (after(Moments.empty(3, robust=robust), batches) for robust in (True, False))
    assert_allclose(robust.standardized(batches[0]), plain.standardized(batches[0]), rtol=1e-6)


@pytest.mark.parametrize(("far", "share"), [(-1e4, 0.3), (-1e6, 0.001), (5e3, 0.01)])
def test_far_rewards_do_not_count_for_the_unit(far, share):
    scale = after(RewardScale.empty(separates=True), with_far(2 * NORMAL, far, share))
    assert scale.unit == pytest.approx(2, rel=0.05)
    assert scale.has_far.tolist() == [far < 0, far > 0]


def test_rewards_with_a_long_tail_and_no_gap_keep_their_standard_deviation():
    rewards = (np.sign(NORMAL[::-1]) * np.exp(1.5 * NORMAL)).astype(np.float32)
    scale = after(RewardScale.empty(separates=True), rewards)
    assert scale.unit == pytest.approx(rewards.std(), rel=0.01) and not scale.has_far.any()


@pytest.mark.parametrize("reward", [1e-3, 500])
def test_the_first_reward_after_a_long_silence_is_at_most_ten_units(reward):
    batches = np.zeros((3_000, 128, 1), np.float32)
    batches[-1, 0] = reward
    assert reward / after(RewardScale.empty(separates=True), batches).unit == pytest.approx(10)


def test_the_value_transform_is_the_identity_between_its_knees_and_can_be_undone():
    transform, returns = ValueTransform(-3.0, NO_KNEE, 1e5), np.float32([-1e6, -50, -3, 0.25, 1e4])
    outputs = transform.compressed(returns)
    assert outputs[2:].tolist() == returns[2:].tolist() and -40 < outputs[0] < outputs[1] < -3
    assert_allclose(transform.expanded(outputs), returns, rtol=1e-5)
