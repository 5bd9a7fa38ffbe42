"""Tasks whose actions are too many to list, or need memory too. Each has an optimum or a good rule to compare with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

import fractile

SIZES, SHELF, DAYS = 10, 20, 30


class Warehouse(gymnasium.Env):
    """Order 0 to 9 units of each product. They come at once, a unit left over costs 1, and unmet demand is lost.

    With a `budget`, each unit that a day orders beyond it costs `RUSH` more. With `shuffled`, each product's sizes
    have codes in a random order, as categories would.
    """

    RUSH = 3

    def __init__(self, products=5, budget=None, shuffled=False):
        self.sizes = np.tile(np.arange(SIZES), (products, 1))
        if shuffled:
            self.sizes = np.random.default_rng(0).permuted(self.sizes, axis=1)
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

    def days(self, stock, codes, generator):
        order = self.sizes[np.arange(len(self.sizes)), codes]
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
        plain = Warehouse(len(self.demand), self.budget)
        return min(plain.daily_cost(plain.marginal_rule(price)) for price in (-0.25, 0, 0.25, 0.5, 1))


def pendulum_without_velocity():
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"), lambda obs: obs[:2], spaces.Box(-1, 1, (2,))
    )


@dataclass(frozen=True)
class Task:
    make: Callable
    score: Callable  # Of a policy.
    reference: Callable
    settings: dict = field(default_factory=dict)


def _warehouse(*arguments, **keywords):
    make = partial(Warehouse, *arguments, **keywords)
    return Task(make, lambda policy: make().daily_cost(policy.act), lambda: f"{make().best_known():.2f}")


TASKS = {
    "5 products": _warehouse(5),
    "20 products, one budget": _warehouse(20, 75),
    "Pendulum without its velocity": Task(
        pendulum_without_velocity,
        lambda policy: fractile.evaluate(policy, pendulum_without_velocity, 100).mean,
        lambda: "about -150 with it",
        {"memory": "gru"},
    ),
}
