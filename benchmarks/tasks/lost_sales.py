"""Lost-sales inventory with a lead time of 4 days (Zipkin 2008). It never ends, and its optimum is known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

DEMAND, HOLDING, LOST_SALE, ORDERS = 5, 1, 9, 11
_SHELF = 61  # It bounds the stock in the exact sums alone.
_START = (10, 5, 5, 5)


class LostSales(gymnasium.Env):
    """The observation is the stock, and the orders that come in 1, 2 and 3 days."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, np.inf, (4,)), spaces.Discrete(ORDERS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pipeline = _START
        return np.array(self.pipeline, np.float32), {}

    def step(self, action):
        stock, arriving, *later = self.pipeline
        left = stock - int(self.np_random.poisson(DEMAND))
        self.pipeline = (max(left, 0) + arriving, *later, int(action))
        return np.array(self.pipeline, np.float32), -float(max(HOLDING * left, -LOST_SALE * left)), False, False, {}


def daily_cost(rule=None):
    """The exact long-run cost of a rule that takes a batch, or else of the optimal one, by relative value iteration."""
    stock, demand = np.arange(_SHELF), np.arange(80)
    left, chances = stock[:, None] - demand, poisson.pmf(demand, DEMAND)
    cost = np.maximum(HOLDING * left, -LOST_SALE * left) @ chances
    to_left = np.einsum("sdl,d->sl", np.maximum(left, 0)[:, :, None] == stock, chances)
    restocked = np.minimum(stock[:, None] + np.arange(ORDERS), _SHELF - 1)
    values = np.zeros((_SHELF, ORDERS, ORDERS, ORDERS))
    if rule is not None:
        orders = np.asarray(rule(np.indices(values.shape, np.float32).reshape(4, -1).T)).reshape(*values.shape, 1)
    for _ in range(200):
        ahead = np.tensordot(to_left, values[restocked], 1)
        chosen = ahead.min(axis=-1) if rule is None else np.take_along_axis(ahead, orders, -1)[..., 0]
        updated = cost[:, None, None, None] + chosen
        values = (values + updated - updated[_START]) / 2  # Half a step, since a rule may be periodic.
    return float(updated[_START])
