"""No illegal action is ever played, in an environment that raises on one."""

import gymnasium
import numpy as np
import pytest
from learning.tiny_runs import RANDOM_PLAY, train
from scipy.stats import chisquare

import fractile

MASKS = np.array([[1, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0]], np.int8)
WARMUP, STEPS = 400, 800


class Strict(gymnasium.Env):
    """The mask is hidden from the observation, and the action that pays most is often the illegal one."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(4)

    def __init__(self, stuck_after=None):
        self.played, self.stuck_after = [], stuck_after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return 0, self._dealt()

    def step(self, action):
        if not self.mask[action]:
            raise ValueError(f"{action} is illegal")
        self.played.append((self.case, int(action)))
        self.age += 1
        return 0, float(action), False, self.age == 10, self._dealt()

    def _dealt(self):
        self.case = self.np_random.integers(len(MASKS))
        self.mask = MASKS[self.case] * (len(self.played) != self.stuck_after)
        return {"action_mask": self.mask}


def trained(env, **settings):
    return train(env, "dqn", envs=1, steps=STEPS, warmup_steps=WARMUP, gamma=0, learning_rate=0.02, **settings)


def counts(played):
    table = np.zeros(MASKS.shape, int)
    np.add.at(table, tuple(np.transpose(played)), 1)
    return table


@pytest.fixture(scope="module")
def random_play():
    env = Strict()
    return trained(env, **RANDOM_PLAY).policy, env.played


@pytest.mark.parametrize("phase", [slice(0, WARMUP), slice(WARMUP, STEPS)], ids=["warm-up", "epsilon of 1"])
def test_random_play_is_uniform_over_the_legal_actions(random_play, phase):
    table = counts(random_play[1][phase])
    for case in (0, 1):
        assert chisquare(table[case, MASKS[case] == 1]).pvalue > 0.001


def test_greedy_play_in_training_takes_the_best_legal_action():
    env = Strict()
    trained(env, epsilon_start=0, epsilon_end=0)
    assert set(env.played[-50:]) == {(0, 2), (1, 3), (2, 2)}


def test_evaluation_takes_legal_actions_with_and_without_exploring(random_play):
    greedy, exploring = Strict(), Strict()
    fractile.evaluate(random_play[0], greedy, episodes=5)
    fractile.evaluate(random_play[0], exploring, episodes=20, epsilon=1)
    assert set(greedy.played) == {(0, 2), (1, 3), (2, 2)}
    np.testing.assert_array_equal(counts(exploring.played) > 0, MASKS)


def test_a_live_state_with_no_legal_action_is_a_clear_error(random_play):
    with pytest.raises(fractile.FractileError, match="No action is legal at step 25"):
        trained(Strict(stuck_after=25), **RANDOM_PLAY)
    with pytest.raises(fractile.FractileError, match="No action is legal"):
        fractile.evaluate(random_play[0], Strict(stuck_after=3), episodes=1)
