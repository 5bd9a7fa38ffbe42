"""The quantile heads learn return distributions that are known exactly."""

import json

import numpy as np
import pytest
from learning.tiny_runs import RANDOM_PLAY, annealed, train
from learning.tiny_worlds import Casino
from tensorboardX.proto.event_pb2 import Event

import fractile

LEVELS = (np.arange(400) + 0.5) / 400
GAMMA = 0.9
# Rewards are normalised where their unit is not 1. Every check is in the environment's own units.
AGENTS = {
    "qrdqn": (100.0, {"quantiles": 32}),
    "iqn": (1.0, {"quantiles": 8, "target_quantiles": 6, "acting_quantiles": 4}),
    "fqf": (0.01, {"quantiles": 16, "fraction_learning_rate": 1e-4, "fraction_entropy": 0.05}),
}


class Learned:
    def __init__(self, agent, folder):
        self.unit, settings = AGENTS[agent]
        self.run = train(
            Casino(self.unit),
            agent,
            out=folder,
            hidden=(32, 32),
            layer_norm=True,
            cosines=16,
            batch_size=32,
            envs=16,
            steps_per_update=16,
            warmup_steps=1_024,
            target_period_steps=160,
            gamma=GAMMA,
            kappa=0,
            normalize_rewards=self.unit != 1,
            **annealed(48_000, 1e-2),
            **RANDOM_PLAY,
            **settings,
        )
        self.policy, self.row = self.run.policy, self.run.metrics[-1]

    def quantiles(self, game):
        return self.policy.quantiles(game, LEVELS) / self.unit


@pytest.fixture(scope="module", params=AGENTS)
def learned(request, tmp_path_factory):
    return Learned(request.param, tmp_path_factory.mktemp(request.param))


def test_learns_the_distribution_of_three_steps(learned):
    truth = Casino.coin_returns(GAMMA)[(LEVELS * 8).astype(int)]
    best_single_values_error = np.abs(truth - np.median(truth)).mean()
    for action, found in enumerate(learned.quantiles(Casino.COINS)):
        wasserstein = np.abs(found - (truth - action)).mean()
        assert wasserstein <= 0.05 * np.ptp(truth)
        assert wasserstein <= best_single_values_error / 4


def test_the_quantiles_of_a_uniform_reward_are_the_levels(learned):
    assert np.abs(learned.quantiles(Casino.UNIFORM)[0] - LEVELS).mean() <= 0.05


def test_a_time_limit_is_not_learned_as_an_end(learned):
    """Taken for a termination, it would give a mean of 3.57."""
    np.testing.assert_allclose(learned.quantiles(Casino.SALARY), 1 / (1 - GAMMA), rtol=0.05)


def test_means_and_variances_are_in_the_environments_units(learned):
    returns = Casino.coin_returns(GAMMA) * learned.unit
    means = [returns.mean(), returns.mean() - learned.unit]
    np.testing.assert_allclose(learned.policy.q_values(Casino.COINS), means, atol=0.05 * np.ptp(returns))
    np.testing.assert_allclose(learned.policy.variance(Casino.COINS), returns.var(), rtol=0.2)
    np.testing.assert_allclose(learned.policy.variance(Casino.ARMS) / learned.unit**2, [0, 6.75], atol=1)
    np.testing.assert_allclose(learned.policy.variance(Casino.ARMS, normalized=True), [0, 2], atol=0.02)


def test_the_reward_scale_follows_the_rewards_only_if_asked(learned):
    if learned.unit == 1:
        assert learned.row["reward_scale"] == 1
    else:
        assert learned.row["reward_scale"] / learned.unit == pytest.approx(1.26, rel=0.05)  # Under random play.


def test_cvar_picks_the_safe_arm_of_a_policy_trained_on_the_mean(learned):
    safe, risky = 0, 1
    assert learned.policy.act(Casino.ARMS) == risky
    assert learned.policy.act(Casino.ARMS, risk="cvar:1") == risky
    assert learned.policy.act(Casino.ARMS, risk="cvar:0.25") == safe


def test_evaluation_plays_by_the_risk_measure_it_is_given(learned):
    arms = Casino(games=(Casino.ARMS,))
    assert set(fractile.evaluate(learned.policy, arms, 32).returns) == {-3, 3}
    assert set(fractile.evaluate(learned.policy, arms, 32, risk="cvar:0.25").returns) == {1}


def test_the_variance_is_logged_raw_and_normalized(learned):
    row = json.loads((learned.run.folder / "metrics.jsonl").read_text().splitlines()[-1])
    # A batch holds the places in the shares in which they are visited.
    expected = np.average(learned.policy.variance(np.arange(6)), axis=0, weights=[2, 2, 2, 2, 2, 5])
    np.testing.assert_allclose([row["variance/action_0"], row["variance/action_1"]], expected, rtol=0.3)
    assert row["normalized_variance/mean"] == pytest.approx(1, rel=1e-3)
    assert row["normalized_variance/action_0"] < 1 < row["normalized_variance/action_1"]


def test_tensorboard_gets_a_histogram_of_the_variance(learned):
    (path,) = learned.run.folder.glob("events.out.tfevents*")
    values = {value.tag: value for event in events_in(path.read_bytes()) for value in event.summary.value}
    for name in ("variance", "normalized_variance"):
        histogram = values[name].histo
        assert sum(histogram.bucket) == histogram.num > 1
        assert histogram.sum / histogram.num == pytest.approx(learned.row[f"{name}/mean"], rel=1e-3)
    assert values["variance"].histo.max == pytest.approx(learned.policy.variance(np.arange(6)).max(), rel=0.5)


def events_in(content):
    """A record is a length of 8 bytes, a checksum of 4, the event, and another checksum."""
    while content:
        end = 12 + int.from_bytes(content[:8], "little")
        yield Event.FromString(content[12:end])
        content = content[end + 4 :]
