"""Tasks whose actions are too many to list, or mix choices and floats. Each has an exact optimum or a bound."""

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

SIZES, SHELF, DAYS = 10, 20, 30


class Warehouse(gymnasium.Env):
    """Order 0 to 9 units of each product. They come at once, a unit left over costs 1, and unmet demand is lost.

    With a `budget`, each unit that a day orders beyond it costs `RUSH` more.
    """

    RUSH = 3

    def __init__(self, products=5, budget=None):
        self.demand, self.lost_sale = 2.0 + np.arange(products) % 5, np.where(np.arange(products) % 5 % 2, 4.0, 9.0)
        self.budget = np.inf if budget is None else budget
        self.action_space = spaces.MultiDiscrete([SIZES] * products)
        self.observation_space = spaces.Box(0, SHELF, (products,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = np.zeros(len(self.demand)), 0
        return self.stock.astype(np.float32), {}

    def step(self, order):
        cost, self.stock = self.days(self.stock, order, self.np_random)
        self.day += 1
        return self.stock.astype(np.float32), -float(cost), False, self.day == DAYS, {}

    def days(self, stock, order, generator):
        left = np.minimum(stock + order, SHELF) - generator.poisson(self.demand, stock.shape)
        rush = self.RUSH * np.maximum(np.sum(order, axis=-1) - self.budget, 0)
        return np.where(left > 0, left, -self.lost_sale * left).sum(axis=-1) + rush, np.maximum(left, 0)

    def daily_cost(self, rule, episodes=2_000):
        """Of a rule that takes a batch."""
        generator, stock, total = np.random.default_rng(0), np.zeros((episodes, len(self.demand))), 0
        for _ in range(DAYS):
            cost, stock = self.days(stock, rule(stock.astype(np.float32)), generator)
            total += cost.mean() / DAYS
        return float(total)

    def marginal_rule(self, price):
        """Orders each unit that saves over `price` today, best first, and beyond the budget over the rush cost too."""

        def rule(stock):
            is_sold = poisson.sf(stock[:, :, None] + np.arange(SIZES - 1), self.demand[:, None])
            saved = (is_sold * self.lost_sale[:, None] - (1 - is_sold)).reshape(len(stock), -1)
            is_beyond = np.argsort(np.argsort(-saved, axis=1), axis=1) >= self.budget
            return np.sum(
                (saved > price + self.RUSH * is_beyond * is_sold.reshape(saved.shape)).reshape(is_sold.shape), axis=2
            )

        return rule

    def best_known(self):
        """Without a budget it is the optimum, since the products are then independent newsvendors."""
        return min(self.daily_cost(self.marginal_rule(price), 500) for price in (-0.25, 0, 0.25, 0.5, 1))
