"""A task whose return's spread only a memory can know."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from scipy.stats import norm

import fractile

LEVELS, DELAY, SPREADS = (np.arange(16) + 0.5) / 16, 5, (1, 3)


class Storm:
    """A cue says whether the last reward, which is normal, has a spread of 1 or of 3. No action matters."""

    observation_space, action_space = Discrete(3 * (DELAY + 1)), Discrete(2)

    def __init__(self, in_sight):
        self.in_sight = in_sight

    def seen(self, time, cue):
        return 3 * time + (1 + cue) * (self.in_sight | (time == 0))

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (0, cue), fractile.TimeStep(self.seen(0, cue))

    def step(self, state, action, key):
        (time, cue), ended = state, state[0] == DELAY
        reward = ended * jnp.array(SPREADS)[cue] * jax.random.normal(key)
        return (time + 1, cue), fractile.TimeStep(self.seen(jnp.minimum(time + 1, DELAY), cue), reward, ended)


def storm_errors(policy, env):
    """At an episode's first step and its last: the quantiles' mean error, and their spread, over the true spread."""
    found = []
    for cue, spread in enumerate(SPREADS):
        actor, truth = policy.actor(), spread * norm.ppf(LEVELS)
        for time_ in range(DELAY + 1):
            actor.act(env.seen(time_, cue), reward=0)
            if time_ in (0, DELAY):
                forecast = actor.forecast(LEVELS)
                found.append((np.abs(forecast - truth).mean() / spread, forecast.std() / truth.std()))
    return np.array(found).T
