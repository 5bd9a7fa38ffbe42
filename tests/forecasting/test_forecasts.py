"""Forecasts are of the environment's own rewards under the policy's real play, whatever the agent learned."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from hardy import TINY

import fractile
from benchmarks.tasks import long_haul
from fractile.errors import FractileError, FractileWarning
from fractile.export.files import export

pytestmark = pytest.mark.filterwarnings("error::fractile.errors.FractileWarning")
BRIEF = TINY | {"steps": 64, "envs": 8, "gamma": 0.5, "log_period_steps": 0, "forecast_steps": 6_000, "progress": False}
LEVELS = [0.1, 0.5, 0.9]


class Wages(gymnasium.Env):
    """Pays 8 a step, less twice the action, and a tip from -1 to 1. It shows the day, unless the job never ends."""

    observation_space = spaces.Box(0, 3, (1,))

    def __init__(self, ending="terminated", continuous=False, legal=None):
        self.ending, self.legal = ending, legal
        self.action_space = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(len(legal or [0, 1]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.seen()

    def step(self, action):
        assert self.legal is None or self.legal[action]
        self.day += 1
        (obs, info), reward = self.seen(), 8 - 2 * np.sum(action) + self.np_random.uniform(-1, 1)
        return obs, reward, *(self.day == 3 and self.ending == own for own in ("terminated", "truncated")), info

    def seen(self):
        info = {"lives": 9 - self.day} | ({"action_mask": np.array(self.legal)} if self.legal else {})
        return np.float32([self.day * (self.ending == "terminated")]), info


if "Wages-v0" not in gymnasium.registry:
    gymnasium.register("Wages-v0", Wages)


def later_pay(policy, days=3):
    """What the policy's own actions earn on each day, without the tips."""
    actor = policy.actor()
    return np.array([8 - 2 * np.sum(actor.act([day], reward=7.0 * bool(day))) for day in range(days)])


def tips(weights):
    return np.quantile(np.random.default_rng(0).uniform(-1, 1, (50_000, len(weights))) @ weights, LEVELS)


AGENTS = {
    "dqn": {"agent": "dqn", "head": "scalar"},
    "changed rewards": {"munchausen": True, "clip_rewards": True, "kappa": 5, "life_loss_terminal": True},
    "fqf": {"head": "proposed", "cosines": 4},
    "c51": {"head": "categorical"},
}


@pytest.mark.parametrize("name", AGENTS)
def test_every_actions_quantiles_are_the_plain_returns_in_python_and_in_onnx(name, tmp_path):
    policy = fractile.train(Wages, **BRIEF | AGENTS[name]).policy
    truth = np.array([[8], [6]]) + later_pay(policy)[1:] @ [0.5, 0.25] + tips([1, 0.5, 0.25])
    np.testing.assert_allclose(policy.quantiles([0], LEVELS), truth, atol=0.25)
    np.testing.assert_allclose(policy.variance([0]), (1 + 0.25 + 0.0625) / 3, rtol=0.3)
    assert policy.calibration.coverage == pytest.approx(0.9, abs=0.03)
    assert policy.variance([0], calibrated=False) != pytest.approx(policy.variance([0]), rel=0.1)

    export(policy, tmp_path / "policy.onnx", levels=LEVELS)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (exported,) = session.run(["quantiles"], {"obs": np.float32([[0], [2]])})
    np.testing.assert_allclose(exported, policy.quantiles([[0], [2]], LEVELS), atol=1e-3)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["calibration"])["episodes"] > 1_000 and metadata["caveats"] == "[]"


def test_continuous_actions_are_forecast_without_the_entropy_bonus(tmp_path):
    policy = fractile.train(lambda: Wages(continuous=True), **BRIEF | {"agent": "tqc", "critics": 2, "kappa": 0}).policy
    pay = later_pay(policy)
    rest = pay[1:] @ [0.5, 0.25] + tips([1, 0.5, 0.25])
    np.testing.assert_allclose(policy.quantiles([0], LEVELS), pay[0] + rest, atol=0.25)
    np.testing.assert_allclose(policy.quantiles([0], LEVELS, action=[0.95]), 6.1 + rest, atol=0.3)
    assert policy.q_values([0]) == pytest.approx(pay[0] + rest[1], abs=0.15)
    with pytest.warns(FractileWarning, match="critics' own"):
        policy.quantiles([0], [0.5], calibrated=False)
    export(policy, tmp_path / "policy.onnx", levels=LEVELS)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["quantiles"], {"obs": np.float32([[0]])})
    np.testing.assert_allclose(exported[0], policy.quantiles([0], LEVELS), atol=1e-3)


def test_an_actor_with_memory_forecasts_the_plain_total_and_the_next_rewards():
    policy = fractile.train(Wages, **BRIEF | {"memory": "gru", "memory_size": 2, "sequence_length": 2}).policy
    pay, actor = later_pay(policy), policy.actor()
    actor.act([0])
    np.testing.assert_allclose(actor.forecast(LEVELS), pay.sum() + tips([1, 1, 1]), atol=0.3)
    np.testing.assert_allclose(actor.forecast(LEVELS, steps=2), pay[:2].sum() + tips([1, 1]), atol=0.3)
    actor.act([1], reward=7)
    actor.act([2], reward=6.5)
    np.testing.assert_allclose(actor.forecast(LEVELS), 13.5 + pay[2] + tips([1]), atol=0.2)
    np.testing.assert_allclose(actor.forecast(LEVELS, steps=50), pay[2] + tips([1]), atol=0.2)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_truncation_ends_the_total_and_not_the_discounted_return(mode):
    env = VectorWrapper(SyncVectorEnv([lambda: Wages("truncated", legal=[0, 1, 0])] * 8, autoreset_mode=mode))
    policy = fractile.train(env, **BRIEF).policy
    np.testing.assert_allclose(policy.quantiles([0], LEVELS)[1], 12 + tips(0.5 ** np.arange(20)), atol=0.25)
    actor = policy.actor()
    actor.act([0], [0, 1, 0])
    np.testing.assert_allclose(actor.forecast(LEVELS), 18 + tips([1, 1, 1]), atol=0.3)


def test_a_task_with_no_end_has_sums_and_no_total():
    policy = fractile.train(lambda: Wages("never"), **BRIEF | {"forecast_steps": 16_000}).policy
    actor = policy.actor()
    pay = 8 - 2 * actor.act([0])
    np.testing.assert_allclose(actor.forecast(LEVELS, steps=30), 30 * pay + tips(np.ones(30)), atol=1)
    for steps in (None, 801):
        with pytest.raises(FractileError, match=r"No episode ended.*up to 800 rewards.*steps=30"):
            actor.forecast(LEVELS, steps=steps)
    with pytest.raises(FractileError, match="steps"):
        actor.forecast(LEVELS, steps=0)


def test_far_from_the_play_the_head_answers_and_says_so():
    policy = fractile.train(Wages, **BRIEF | {"kappa": 0, "quantiles": 16, "gamma": 0.9}).policy
    far, head = [40.0], policy.quantiles([40.0], LEVELS, calibrated=False)
    with pytest.warns(FractileWarning, match="far from all that the policy met"):
        found = policy.quantiles(far, LEVELS)
    np.testing.assert_allclose(found, np.clip(head, 5, 90), atol=0.02 * np.ptp(head) + 0.01)


def test_no_quantile_lies_beyond_what_the_rewards_allow():
    policy = fractile.train("CartPole-v1", env_kwargs={"max_episode_steps": 5}, **BRIEF | {"gamma": 0.99}).policy
    obs, actor = np.random.default_rng(0).normal(0, 0.02, (50, 4)), policy.actor()
    with pytest.warns(FractileWarning, match="beyond the outermost"):
        assert policy.quantiles(obs, [1]).max() <= 100.001
    actor.act(obs[0])
    low, high = actor.forecast([0.05, 0.95])
    assert 4.98 < low <= high == 5
    assert policy.calibration.coverage is None and "cut off too early" in str(policy.calibration)


@pytest.mark.long
def test_a_rare_large_loss_over_300_steps():
    """100,000 steps are what the default recipe plays here."""
    settings = BRIEF | {"gamma": 0.99, "envs": 64, "steps": 128, "forecast_steps": 100_000}
    env = long_haul.LongHaul()
    env.action_space = spaces.Discrete(1)  # So the policy needs no training.
    policy = fractile.train(env, **settings).policy
    with pytest.warns(FractileWarning):  # Of the head's faults.
        errors = long_haul.errors(policy, 0.99)
    assert errors["forecaster"] < 0.04 and errors["total"] < 0.04
