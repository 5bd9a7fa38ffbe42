"""Gymnasium tasks that need memory, by their names. POPGym's need the package popgym."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces


class Cue(gymnasium.Env):
    """bsuite's memory_length. A sign shows at the first step, and the last action earns 1 if it recalls it, else -1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return np.float32([1, 2 * self.cue - 1]), {}

    def step(self, action):
        self.time += 1
        ended = self.time > self.length
        return np.float32([1 - self.time / self.length, 0]), ended * (2.0 * (action == self.cue) - 1), ended, False, {}


def blind_pole():
    """CartPole with both velocities hidden."""
    env = gymnasium.make("CartPole-v1")
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[::2], space)


def popgym_task(name):
    import popgym  # noqa: F401

    return gymnasium.make(f"popgym-{name}-v0")


# Each with the score to reach.
TASKS = {
    "Cue, 10 steps": (partial(Cue, 10), 0.95),
    "Cue, 30 steps": (partial(Cue, 30), 0.95),
    "CartPole, no velocities": (blind_pole, 475),
    "RepeatPreviousEasy": (partial(popgym_task, "RepeatPreviousEasy"), 0.9),
    "RepeatFirstEasy": (partial(popgym_task, "RepeatFirstEasy"), 0.9),
}
