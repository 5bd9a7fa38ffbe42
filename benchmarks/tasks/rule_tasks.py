"""Rules that a user might run today, each with its task."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces


def base_stock(obs):
    """For lost sales, at the best level."""
    return np.clip(28 - np.sum(obs, axis=-1), 0, 10).astype(int)


class Erratic:
    """Follows another rule, but for a share of steps at which it draws one of `actions`."""

    def __init__(self, rule, share, actions):
        self.rule, self.share, self.actions, self.draw = rule, share, actions, random.Random(0)

    def act(self, obs):
        return self.draw.randrange(self.actions) if self.draw.random() < self.share else self.rule(obs)


def swing(obs):
    """For MountainCar: push the way that it rolls."""
    return 2 if obs[1] > 0 else 0


class Lock(gymnasium.Env):
    """Only the whole code pays. A wrong digit ends the episode."""

    def __init__(self, length=20):
        self.code = random.Random(length).choices(range(4), k=length)
        self.observation_space, self.action_space = spaces.Discrete(length + 1), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        is_right = action == self.code[self.place]
        self.place += int(is_right)
        is_open = self.place == len(self.code)
        return self.place, float(is_open), is_open or not is_right, False, {}

    def digit(self, place):
        return self.code[place]
