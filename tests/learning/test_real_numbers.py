"""The default recipe, on one choice whose observations or rewards have far values."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import fractile

LEVELS = np.linspace(0, 10, 200)[:, None]

pytestmark = pytest.mark.long


class Valve(gymnasium.Env):
    """Opening pays 1 above a level of 6, and shutting below it. The third action pays `penalty`."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3)

    def __init__(self, penalty=-1.0, glitches=0.0, accidents=0.0):
        self.penalty, self.glitches, self.accidents = penalty, glitches, accidents

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0, 10)
        return np.float32([-99_999 if self.np_random.random() < self.glitches else self.level]), {}

    def step(self, action):
        reward = float(action == (self.level > 6))
        if action == 2:
            reward = self.penalty if not self.accidents or self.np_random.random() < self.accidents else 2
        return np.float32([5]), reward, True, False, {}


def trained(**kwargs):
    settings = {"steps": 8_000, "hidden": [32], "eval_episodes": 0, "forecast_steps": 0, "progress": False}
    return fractile.train(lambda: Valve(**kwargs), **settings).policy


def share_right(policy):
    return np.mean(policy.act(LEVELS) == (LEVELS[:, 0] > 6))


@pytest.mark.filterwarnings("ignore::fractile.errors.FractileWarning")
def test_a_far_penalty_is_learned_at_its_size_and_does_not_drown_the_other_rewards():
    policy = trained(penalty=-10_000)
    assert share_right(policy) > 0.95
    assert policy.q_values([9.0]) == pytest.approx([0, 1, -10_000], rel=0.25, abs=0.2)


def test_a_rare_far_loss_outweighs_a_usual_gain():
    assert share_right(trained(penalty=-10_000, accidents=0.02)) > 0.9


def test_a_sensor_that_sometimes_reports_a_far_value_is_still_read():
    assert share_right(trained(glitches=0.02)) > 0.95
