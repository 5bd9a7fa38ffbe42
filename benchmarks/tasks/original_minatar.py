"""The games of the `minatar` package itself. fractile trains on pgx's port, whose Seaquest is another game.

The package is under the GPL, so only this benchmark uses it: `pip install -r benchmarks/tasks/originals.txt`.
"""

import gymnasium
import numpy as np


class OriginalGame(gymnasium.Env):
    """Version 0: all six actions, sticky one time in ten, and rising difficulty."""

    action_space = gymnasium.spaces.Discrete(6)

    def __init__(self, game):
        import minatar

        self.game = minatar.Environment({"SpaceInvaders": "space_invaders"}.get(game, game.lower()))
        self.observation_space = gymnasium.spaces.Box(0, 1, tuple(self.game.state_shape()), np.bool_)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.game.seed(int(self.np_random.integers(2**31)))
        self.game.reset()
        return self.game.state(), {}

    def step(self, action):
        reward, terminated = self.game.act(int(action))
        return self.game.state(), reward, terminated, False, {}
