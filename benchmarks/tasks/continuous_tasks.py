"""Tasks with continuous actions whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.stats import norm

import fractile


class Stake:
    """One step. A larger stake pays more up to a point, and the pay is normal, with a spread that grows with it."""

    observation_space, action_space = Discrete(1), Box(20, 120, (1,))

    def reset(self, key):
        return 0, fractile.TimeStep(0)

    def step(self, state, action, key):
        return 0, fractile.TimeStep(0, self.pay(action[0], jax.random.normal(key)), True)

    @staticmethod
    def pay(stake, luck):
        share = (stake - 20) / 100
        return 1_000 * share * (2 - 1.25 * share + luck)

    @classmethod
    def quantiles(cls, stake, levels):
        return cls.pay(stake, norm.ppf(levels))

    @staticmethod
    def best(level):
        """For the mean of the worst share."""
        return 20 + 100 * (2 - norm.pdf(norm.ppf(level)) / level) / 2.5


class Homing:
    """A dot is steered to the middle of a picture, in 10 steps. Each pays minus the distance that is left."""

    action_space = Box(-0.3, 0.3, (2,))

    def __init__(self, side):
        self.observation_space, self.places = Box(0, 255, (side, side, 1), np.uint8), np.linspace(-1, 1, side)

    def reset(self, key):
        place = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return (place, 0), fractile.TimeStep(self.picture(place))

    def step(self, state, action, key):
        place, time = jnp.clip(state[0] + action, -1, 1), state[1] + 1
        return (place, time), fractile.TimeStep(self.picture(place), -jnp.linalg.norm(place), truncated=time == 10)

    def picture(self, place):
        rows, columns = (jnp.exp(-(((self.places - own) / 0.2) ** 2)) for own in place)
        return (255 * jnp.outer(rows, columns)[:, :, None]).astype(jnp.uint8)


def market_weeks(decide, weeks, seed):
    """A stall has five days to sell its stock. Each day it sets a price, and spends on advertising."""
    generator, days = np.random.default_rng(seed), []
    stock = generator.uniform(40, 120, weeks)
    for day in range(5):
        seen = {"day": np.full(weeks, day), "stock": stock, "visitors": generator.uniform(40, 160, weeks)}
        action = decide(seen, generator)
        wanted = seen["visitors"] * np.exp(-action["price"] / 8) * (1 + np.sqrt(action["advertising"]) / 20)
        sold = np.minimum(stock, wanted * generator.lognormal(0, 0.2, weeks))
        days.append(
            {"episode": np.arange(weeks), **seen, **action, "reward": sold * action["price"] - action["advertising"]}
        )
        stock = stock - sold
    return {name: np.column_stack([day[name] for day in days]).ravel() for name in days[0]}


def habit(seen, generator):
    """What the logs did: too cheap, and varied."""
    count = len(seen["day"])
    return {"price": generator.normal(11, 3, count).clip(4, 20), "advertising": generator.uniform(0, 60, count)}


def market_value(decide, weeks=20_000):
    return float(market_weeks(decide, weeks, seed=10_000)["reward"].sum() / weeks)
