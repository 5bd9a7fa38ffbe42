"""Six tasks that are kept out of every search for recipes. The general recipes must pass five of them."""

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformAction


class Catch(gymnasium.Env):
    """A ball falls down a 10 x 10 board, and a paddle must be under it. A cell is `scale` pixels wide."""

    def __init__(self, scale):
        self.scale = scale
        self.observation_space = gymnasium.spaces.Box(0, 255, (10 * scale, 10 * scale, 1), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(10, size=2)
        return self._picture(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action, 0), 9)
        landed = self.row == 9
        return self._picture(), landed * (1 if self.paddle == self.column else -1), landed, False, {}

    def _picture(self):
        board = np.zeros((10, 10, 1), np.uint8)
        board[self.row, self.column] = board[9, self.paddle] = 255
        return board.repeat(self.scale, axis=0).repeat(self.scale, axis=1)


def pendulum():
    torques = np.linspace(-2, 2, 5, dtype=np.float32)[:, None]
    return TransformAction(gymnasium.make("Pendulum-v1"), lambda action: torques[action], gymnasium.spaces.Discrete(5))


# The environment, the pass mark for the mean return, and the episodes that it is measured over.
HELD_OUT = {
    "CliffWalkingSlippery-v1": ("CliffWalkingSlippery-v1", -80, 300),
    "Blackjack-v1": ("Blackjack-v1", -0.065, 20_000),
    "FrozenLake8x8-v1": ("FrozenLake8x8-v1", 0.7, 1_000),
    "Pendulum, 5 torques": (pendulum, -200, 100),
    "Catch, 10 x 10": (lambda: Catch(1), 0.9, 1_000),
    "Catch, 40 x 40 pixels": (lambda: Catch(4), 0.9, 1_000),
}
