"""A drive of four stretches, whose best policy within any limits is known by hand."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import fractile

STRETCHES, CRASH, LITRES = 4, 0.1, 500.0
GAINS = np.array([8.0, 4, 2, 1])  # Of speeding on each stretch. It burns fuel, and may end in a crash.


class Road(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(STRETCHES + 1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stretch = 0
        return 0, {"fuel": 1e6}  # No step has been taken, so this must not count.

    def step(self, action):
        reward, self.stretch = GAINS[self.stretch] * action, self.stretch + 1
        crashed = bool(action and self.np_random.random() < CRASH)
        info = {"fuel": LITRES * action, "road": {"toll": 1}} | ({"crash": True} if crashed else {})
        return self.stretch, reward, crashed or self.stretch == STRETCHES, False, info


class JaxRoad:
    """Without crashes. With `masked`, there is a third action that is never legal."""

    observation_space = spaces.Discrete(STRETCHES + 1)

    def __init__(self, masked=False, continuous=False, litres=LITRES):
        self.action_space = spaces.Box(0, 1, ()) if continuous else spaces.Discrete(2 + masked)
        self.mask, self.litres = jnp.array([True, True, False]) if masked else None, litres

    def reset(self, key):
        return jnp.int32(0), fractile.TimeStep(jnp.int32(0), mask=self.mask)

    def step(self, stretch, action, key):
        info = {"fuel": self.litres * action * jax.random.uniform(key, minval=0.9, maxval=1.1), "slow": 1 - action}
        reward, stretch = jnp.asarray(GAINS)[stretch] * action, stretch + 1
        return stretch, fractile.TimeStep(stretch, reward, stretch == STRETCHES, mask=self.mask, info=info)


def speeding(policy):
    return policy.act(np.arange(STRETCHES)).tolist()


gymnasium.register("Road-v0", Road)
ROAD = f"{__name__}:Road-v0"
