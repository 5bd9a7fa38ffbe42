import numpy as np
from numpy import nan
from numpy.testing import assert_allclose

from fractile.reports.playing.forecasts import CHECKED_LEVELS
from fractile.reports.statistics.calibration import Calibration, Episode


def episode(rewards, cuts, value=0.0, quantiles=0.0):
    steps = np.arange(len(rewards))
    return Episode(
        np.array(rewards, float),
        np.isin(steps, cuts),
        np.full(len(steps), value),
        np.broadcast_to(quantiles, (len(steps), len(CHECKED_LEVELS))),
    )


def returns(episodes, gamma, clip=False):
    return np.concatenate(Calibration.of(episodes, gamma, clip).returns)


def test_returns_are_discounted():
    assert_allclose(returns([episode([1, 2, 8], cuts=[2])], 0.5), [1 + 1 + 2, 2 + 4, 8])


def test_rewards_are_clipped_as_in_training():
    assert_allclose(returns([episode([0.5, -7, 8], cuts=[2])], 0.5, clip=True), [0.5 - 0.5 + 0.25, -1 + 0.5, 1])


def test_nothing_flows_back_across_a_lost_life():
    assert_allclose(returns([episode([1, 2, 8], cuts=[1, 2])], 0.5), [2, 2, 8])


def test_states_near_a_truncation_are_left_out_and_the_policys_value_fills_the_rest():
    # 0.5 ** 7 is the first power below 1%. A reward of 1 for ever is worth 2.
    assert_allclose(returns([episode([1] * 10, cuts=[], value=2)], 0.5), [2] * 3 + [nan] * 7)
    assert_allclose(returns([episode([1] * 10, cuts=[], value=0)], 0.5)[2], 2 - 2 * 0.5**7)


def test_late_states_go_from_terminated_episodes_too():
    calibration = Calibration.of([episode([1] * 10, cuts=[]), episode([1] * 9, cuts=[8])], 0.5, False)
    assert [np.isfinite(returns).sum() for returns in calibration.returns] == [3, 3]
    assert (calibration.truncated, calibration.favours_endings) == (1, False)


def test_where_only_terminated_episodes_can_count_it_says_so():
    for gamma in (0.99, 1):
        calibration = Calibration.of([episode([1] * 10, cuts=[]), episode([1] * 4, cuts=[3])], gamma, False)
        assert (len(calibration.checked()[0]), calibration.favours_endings) == (4, True)
    assert not Calibration.of([episode([1] * 4, cuts=[3])], 1, False).favours_endings


def test_true_quantiles_lie_on_the_diagonal_and_narrow_ones_give_a_flatter_curve():
    def shares(quantiles):
        played = [episode([reward], [0], quantiles=quantiles) for reward in np.linspace(-1, 1, 400)]
        calibration = Calibration.of(played, 0.9, False)
        return np.mean(calibration.shares_below(), axis=0), calibration.share_within(0.1, 0.9)

    true, narrow = shares(2 * CHECKED_LEVELS - 1), shares(CHECKED_LEVELS - 0.5)
    assert_allclose(true[0], CHECKED_LEVELS, atol=0.01)
    assert_allclose(narrow[0], 0.25 + CHECKED_LEVELS / 2, atol=0.01)
    assert_allclose([true[1], narrow[1]], [0.8, 0.4], atol=0.01)


def test_a_win_or_a_loss_that_is_predicted_rightly_counts_as_calibrated():
    quantiles = np.where(CHECKED_LEVELS < 0.31, -1.002, 0.997)
    played = [episode([reward], [0], quantiles=quantiles) for reward in [-1] * 31 + [1] * 69]
    below, at_or_below = Calibration.of(played, 0.9, False).shares_below()
    assert ((below <= CHECKED_LEVELS) & (at_or_below >= CHECKED_LEVELS)).all()
    assert_allclose([below[0], at_or_below[0], below[-1], at_or_below[-1]], [0, 0.31, 0.31, 1])
