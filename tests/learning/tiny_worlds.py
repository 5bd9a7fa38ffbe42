"""Pure JAX environments that are small enough to solve by hand."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from fractile import TimeStep


class Wander:
    """A noisy walk round four places, whose episodes both terminate and time out.

    With `masked`, one action is illegal in each place. It pays NaN, which stops training and evaluation.
    """

    def __init__(self, masked=False, pictures=False, mixed=False):
        self.mixed, self.action_space = mixed, Dict(move=Discrete(3), effort=Box(0, 1, ())) if mixed else Discrete(3)
        shape = (6, 6, 2) if pictures else (5,)
        self.observation_space = Box(-1, 1, shape)
        self.views = np.random.default_rng(0).uniform(-1, 1, (4, *shape)).astype(np.float32)
        self.masked = masked

    def reset(self, key):
        return (jnp.int32(0), jnp.int32(0)), self._seen(jnp.int32(0))

    def step(self, state, action, key):
        (place, age), luck = state, jax.random.uniform(key)
        action, effort = (action["move"], action["effort"]) if self.mixed else (action, 1)
        reward = jnp.where(self.masked & (action == place % 3), jnp.nan, luck * action * effort - place / 4)
        place = (place + action + (luck < 0.3)) % 4
        return (place, age + 1), self._seen(place, reward, luck > 0.85, age >= 6)

    def _seen(self, place, *outcome):
        mask = jnp.arange(3) != place % 3 if self.masked else None
        return TimeStep(jnp.asarray(self.views)[place], *outcome, mask=mask)


class Casino:
    """Four games, of which each episode plays one. Rewards are multiplied by `unit`.

    COINS     Three tosses in a row, which pay 1, 2 and 4 for heads. Action 1 pays 1 less.
    UNIFORM   One draw from U(0, 1). Action 1 pays 1 less.
    ARMS      Action 0 pays 1. Action 1 pays 3 three times in four, and otherwise -3.
    SALARY    Pays 1 for ever, but the episode is truncated after five steps.
    """

    COINS, UNIFORM, ARMS, SALARY = 0, 3, 4, 5
    observation_space, action_space = Discrete(6), Discrete(2)

    def __init__(self, unit=1.0, games=(COINS, COINS, UNIFORM, UNIFORM, ARMS, ARMS, SALARY)):
        self.unit, self.games = unit, games

    def reset(self, key):
        place = jnp.array(self.games)[(jax.random.uniform(key) * len(self.games)).astype(int)]
        return (place, jnp.int32(0)), TimeStep(place)

    def step(self, state, action, key):
        (place, age), luck = state, jax.random.uniform(key)
        coins = [stake * (luck < 0.5) - action for stake in (1.0, 2.0, 4.0)]
        arms = jnp.where(action == 0, 1.0, jnp.where(luck < 0.75, 3.0, -3.0))
        reward = jnp.array([*coins, luck - action, arms, 1.0])[place]
        terminated, place = (place >= 2) & (place != self.SALARY), place + (place < 2)
        return (place, age + 1), TimeStep(place, self.unit * reward, terminated, age == 4)

    @staticmethod
    def coin_returns(gamma):
        """The eight equally likely returns of the best policy, in order."""
        return np.sort([a + gamma * b + gamma**2 * c for a, b, c in itertools.product((0, 1), (0, 2), (0, 4))])


class Corridor:
    """One place after another. `pay(place, action, luck)` is the reward. With `cliff`, action 1 ends the episode."""

    action_space = Discrete(2)

    def __init__(self, length, pay, cliff=False):
        self.observation_space = Discrete(length)
        self.last, self.pay, self.cliff = length - 1, pay, cliff

    def reset(self, key):
        return jnp.int32(0), TimeStep(jnp.int32(0))

    def step(self, place, action, key):
        reward = self.pay(place, action, jax.random.uniform(key))
        terminated = (place == self.last) | (self.cliff & (action == 1))
        place = jnp.minimum(place + 1, self.last)
        return place, TimeStep(place, reward, terminated)


class Carousel:
    """Four places that pay fixed rewards. Whatever the action, it turns three times in four, and it never ends."""

    REWARDS = np.array([1, 0.5, -1, 0], np.float32)
    TRANSITIONS = 0.25 * np.eye(4) + 0.75 * np.roll(np.eye(4), 1, axis=1)
    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, key):
        return jnp.int32(0), TimeStep(jnp.int32(0))

    def step(self, place, action, key):
        following = (place + (jax.random.uniform(key) < 0.75)) % 4
        return following, TimeStep(following, jnp.asarray(self.REWARDS)[place])


class Drought:
    """Pays 1 for an episode's first `rainy` steps and then nothing. The observation never tells which."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, rainy):
        self.rainy = rainy

    def reset(self, key):
        return jnp.int32(0), TimeStep(jnp.int32(0))

    def step(self, age, action, key):
        return age + 1, TimeStep(jnp.int32(0), age < self.rainy)
