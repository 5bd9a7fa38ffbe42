"""Environments that worker processes can import."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation


class Given(gymnasium.Env):
    """Two steps long. Keywords replace what a step gives, or set attributes."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def __init__(self, **given):
        self.given, self.taken = given, []
        vars(self).update(given.get("attributes", {}))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.given.get("first", 0), self.given.get("info", {})

    def step(self, action):
        self.time += 1
        self.taken.append(action)
        usual = {"obs": self.time, "reward": 1.0, "terminated": self.time == 2, "truncated": False, "info": {}}
        return tuple(self.given.get(name, value) for name, value in usual.items())


class ByMethod(Given):
    def action_masks(self):
        return np.arange(3) != self.time


class Gauge(gymnasium.Env):
    """The right action is the level, which a large offset hides."""

    observation_space, action_space = spaces.Box(0, 200, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.integers(3)
        return np.array([100 + self.level], "f"), {}

    def step(self, action):
        reward = float(action == self.level)
        return self.reset()[0], reward, True, False, {}


def normalised():
    return NormalizeObservation(Gauge())
