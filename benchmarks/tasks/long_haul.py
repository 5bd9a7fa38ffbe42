"""A return distribution of 300 steps that is known, with a large loss on 1% of them."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import fractile

STEPS, LOSS = 300, 30.0
LEVELS = (np.arange(200) + 0.5) / 200


def pay(noise, luck):
    return 1 + noise - LOSS * (luck < 0.01)


class LongHaul:
    """It shows the time. The second action pays 1 less than the first."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, key):
        return jnp.int32(0), fractile.TimeStep(jnp.zeros(1))

    def step(self, time, action, key):
        first, second = jax.random.split(key)
        reward = pay(jax.random.normal(first), jax.random.uniform(second)) - action
        return time + 1, fractile.TimeStep(jnp.full(1, (time + 1) / STEPS), reward, time + 1 == STEPS)


def error(quantiles, actions, gamma):
    """The quantiles' mean distance from those of the return of these actions, over the true 5-to-95% range."""
    generator, shape = np.random.default_rng(0), (40_000, len(actions))
    returns = (pay(generator.normal(size=shape), generator.random(shape)) - actions) @ gamma ** np.arange(len(actions))
    return float(np.abs(quantiles - np.quantile(returns, LEVELS)).mean() / np.ptp(np.quantile(returns, [0.05, 0.95])))


def errors(policy, gamma):
    """At the first step: of the discounted return by the forecaster and by the head, and of the episode's total."""
    actions, first = policy.act(np.arange(STEPS, dtype=np.float32)[:, None] / STEPS), np.zeros(1, np.float32)
    actor = policy.actor()
    actor.act(first)
    return {
        "forecaster": error(policy.quantiles(first, LEVELS)[actions[0]], actions, gamma),
        "head": error(policy.quantiles(first, LEVELS, calibrated=False)[actions[0]], actions, gamma),
        "total": error(actor.forecast(LEVELS), actions, 1.0),
    }
