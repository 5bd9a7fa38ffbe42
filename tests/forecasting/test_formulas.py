"""The forecaster's regression, returns and correction, against plain versions of each."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

from fractile.maths.atoms import Atoms
from fractile.maths.regression import quantile_loss
from fractile.networks.quantile_network import HIGH, LEVELS, LOW, QuantileNetwork
from fractile.policies.forecaster import Encoding
from fractile.policies.forecasting.conformal import HeldOut, fitted_correction, held
from fractile.policies.forecasting.cross_fitting import folds_of
from fractile.policies.forecasting.playing import Steps
from fractile.policies.forecasting.regression import gradient
from fractile.policies.forecasting.returns import DiscountedReturns, SummedReturns


def test_the_written_gradient_is_that_of_the_agents_quantile_loss():
    rng = np.random.default_rng(0)
    network = QuantileNetwork.initial(9, rng)
    network = replace(network, weights=(*network.weights[:2], 0.1 * rng.standard_normal((64, 33), np.float32)))
    inputs, targets = rng.standard_normal((20, 9), np.float32), rng.standard_normal((20, 3), np.float32)

    def loss(weights, biases):
        quantiles = replace(network, weights=weights, biases=biases).activations(inputs, jnp).quantiles
        return quantile_loss(quantiles, LEVELS[None, :], Atoms.equal(targets), 0).mean() / len(LEVELS)

    expected = jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(network.weights, network.biases))
    np.testing.assert_allclose(gradient(network, inputs, targets), np.concatenate(expected, axis=None), atol=1e-6)


def steps_of(*episodes):
    """Each episode is its rewards, how it stopped, and the ages at which a random action was played."""
    rows = [
        (reward, age, last and ending == "terminated", last and ending != "broken", last, bool(random), age in random)
        for rewards, ending, random in episodes
        for age, reward in enumerate(rewards)
        for last in [age == len(rewards) - 1]
    ]
    return Steps(np.arange(len(rows)), 100 + np.arange(len(rows)), *map(np.array, zip(*rows)))


STEPS = steps_of(([1, 2, 4], "terminated", ()), ([8, 16], "truncated", ()), ([1, 32, 2], "broken", (1,)))
ENCODING = Encoding(None, None, np.float32(0.5), np.array([3, 2, 1], np.float32))
ROWS = np.arange(200, dtype=np.float32)[:, None]  # Each row's one feature is its number.


def test_a_discounted_return_goes_on_past_a_truncation_and_stops_before_a_random_action():
    found = DiscountedReturns(STEPS, ENCODING, ROWS, 0.5).examples(np.arange(8), 99, None)
    assert found.rewards.tolist() == [3, 4, 4, 16, 16, 1, 33, 2]
    assert found.discount.tolist() == [0, 0, 0, 0.25, 0.5, 0.5, 0.25, 0.5]
    assert found.next_inputs[3:, -1].tolist() == [104, 104, 105, 107, 107]


def test_a_plain_sum_stops_at_its_horizon_or_at_any_end():
    starts = np.repeat([0, 3, 6], 200)
    found = SummedReturns(STEPS, ENCODING, ROWS).examples(starts, 99, np.random.default_rng(0))
    expected = {(0, 1, 0), (0, 3, 0), (0, 7, 0), (3, 8, 0), (3, 24, 0), (6, 32, 0), (6, 34, 0), (6, 34, 1)}
    assert set(zip(starts, found.rewards, found.discount)) == expected


def test_an_episode_stays_in_one_fold_unless_it_is_most_of_the_play():
    assert folds_of(steps_of(*[([0] * 2, "terminated", ())] * 6)).tolist() == [0, 0, 1, 1, 2, 2] * 2
    assert folds_of(steps_of(([0] * 6, "broken", ()))).tolist() == [0, 0, 1, 1, 2, 2]


def held_out(stated, true, count=6_000):
    """Normal returns with the `true` deviations, and forecasts with the `stated` ones."""
    stated, true = (np.resize(np.float32(own), count) for own in (stated, true))
    returns = true * np.random.default_rng(0).standard_normal(count)
    return HeldOut(stated[:, None] * norm.ppf(LEVELS)[None, :], returns, np.arange(count))


def test_the_correction_widens_the_narrow_forecasts_and_narrows_the_wide_ones():
    given = held_out(stated=[1, 100], true=[3, 50])
    corrected = fitted_correction(given, 1e-3)(given.quantiles[:2], np)
    np.testing.assert_allclose(corrected[:, HIGH] - corrected[:, LOW], [3.3 * 3, 3.3 * 50], rtol=0.1)


def test_long_sums_get_a_correction_of_their_own_although_few_episodes_hold_all_the_sums():
    given = held_out(stated=[1, 100], true=[1, 300])._replace(outcome=np.arange(6_000) // 2 % 60)
    corrected = fitted_correction(given, 1e-3)(given.quantiles[:2], np)
    np.testing.assert_allclose(corrected[:, HIGH] - corrected[:, LOW], [3.3, 3.3 * 300], rtol=0.15)


def test_an_interval_holds_a_return_that_often_comes_exactly_at_its_end():
    rng = np.random.default_rng(0)
    returns = np.maximum(rng.uniform(-0.2, 0.8, 6_000), 0)
    given = HeldOut(np.maximum(LEVELS - 0.2, 0)[None, :] + rng.uniform(0, 2e-3, (6_000, 1)), returns, np.arange(6_000))
    assert (fitted_correction(given, 1e-9)(given.quantiles, np)[:, LOW] <= 0).all()


def test_coverage_is_measured_with_the_other_folds_correction_so_it_can_fail():
    fold = np.arange(6_000) % 3
    assert held(held_out([1], [3]), fold, 1e-3).mean() == pytest.approx(0.9, abs=0.02)
    assert held(held_out([1], [1, 1, 100]), fold, 1e-3).mean() < 0.7
