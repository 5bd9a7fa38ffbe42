from functools import partial
from types import SimpleNamespace

import from_papers
import jax
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal

from fractile.agents.exploration import EpsilonGreedy
from fractile.maths.choice import (
    greedy,
    information_ratio,
    normalized_variance,
    soft_maximum,
    soft_policy,
)
from fractile.maths.schedules import Linear
from fractile.spaces.discrete_actions import DiscreteActions


def softened(scores, temperature, mask=None):
    return jax.device_get(jax.jit(partial(soft_policy, temperature=temperature))(np.array(scores, float), mask))


def test_munchausens_worked_log_policy_and_soft_value():
    scores = np.array([[1, 1.02, 0.5]])
    policy, log_policy = softened(scores, 0.03)
    assert_allclose(log_policy, [[-0.032431, -0.012431, -0.532431]], atol=1e-6)
    assert_allclose(np.sum(policy * (scores - log_policy)), 1.032431, atol=1e-6)


def test_the_softmax_has_a_temperature():
    assert_allclose(softened([[0, 0.03]], 0.03)[0], [[0.269, 0.731]], atol=1e-3)


@pytest.mark.parametrize("temperature", [0.03, 1e-12])
def test_a_huge_gap_stays_finite(temperature):
    policy, log_policy = softened([[0, 1e4]], temperature)
    assert_array_equal(policy, [[0, 1]])
    assert_array_equal(log_policy, [[-1e4, 0]])


def test_a_lone_legal_action_has_log_probability_zero_and_an_empty_mask_stays_finite():
    policy, log_policy = softened([[-1e30, 5, 7], [1, 2, 3]], 0.03, np.array([[1, 0, 0], [0, 0, 0]], bool))
    assert_array_equal(policy[0], [1, 0, 0])
    assert log_policy[0, 0] == 0
    assert np.isfinite([policy, log_policy]).all()


def test_no_score_is_so_high_that_an_illegal_action_counts():
    scores, mask = np.array([[-3e38, 3e38, -2e38], [1, 3e38, 2]]), np.array([[True, False, True]] * 2)
    assert_array_equal(jax.jit(greedy)(scores, mask), [2, 2])
    assert_allclose(jax.jit(soft_maximum)(scores, mask), [-2e38, np.logaddexp(1, 2)], rtol=1e-6)


def test_random_actions_have_chance_epsilon_and_are_even_among_the_legal_ones():
    count = 20_000
    scores, mask = np.tile([0.0, 9, 5, 1], (count, 1)), np.tile([True, False, True, True], (count, 1))
    network = SimpleNamespace(actions=DiscreteActions.of(Discrete(4)))
    forward = SimpleNamespace(network=network, obs=(scores,), mask=mask, best_action=lambda: greedy(scores, mask))
    actions = EpsilonGreedy(Linear.constant(0.3))(forward, jax.random.key(0), 0)
    shares = np.bincount(actions) / count
    assert shares[1] == 0
    assert_allclose(shares, [0.1, 0, 0.8, 0.1], atol=0.01)


def test_variance_is_normalised_by_the_legal_actions_mean_and_is_one_where_nothing_varies():
    variance, mask = np.array([[1.0, 3, 8], [0, 0, 0]]), np.array([[True, True, False]] * 2)
    assert_allclose(jax.jit(normalized_variance)(variance), [[0.25, 0.75, 2], [1, 1, 1]])
    assert_allclose(jax.jit(normalized_variance)(variance, mask), [[0.5, 1.5, 4], [1, 1, 1]])


@pytest.mark.parametrize("masked", [False, True])
def test_the_information_ratio_matches_the_paper(masked):
    rng = np.random.default_rng(0)
    members, variance = rng.normal(size=(10, 3, 5)), rng.random((3, 5)) ** 3
    mask = np.array([[1, 0, 1, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]], bool) if masked else None
    masks = mask if masked else [None] * 3
    expected = [from_papers.information_ratio(members[:, item], variance[item], masks[item]) for item in range(3)]
    assert_allclose(jax.jit(information_ratio)(members, variance, mask), expected, rtol=1e-4, atol=1e-6)
