"""A user's module, with an environment that has a text in its observation, and a wrapper."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Desk(gymnasium.Env):
    """The right action is the level. Its wrapper triples the reward."""

    observation_space = spaces.Dict(
        level=spaces.Discrete(2), notes=spaces.Dict(memo=spaces.Text(9), day=spaces.Discrete(2))
    )
    action_space = spaces.Discrete(2)
    action_names = ("sell", "$buy$ <b>")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"level": int(self.np_random.integers(2)), "notes": {"memo": "hello", "day": 0}}
        return self.obs, {}

    def step(self, action):
        right = action == self.obs["level"]
        return self.obs, float(right), True, False, {"is_success": right, "cost": np.float32(action)}


def tripled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 3 * reward)


gymnasium.register("Desk-v0", entry_point=Desk)
