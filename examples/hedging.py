"""Hedging a sold call for 30 days, with a fee on every trade: the best worst 5% of outcomes, beside delta hedging.

Needs Matplotlib: pip install ".[report]"

python examples/hedging.py [picture.png]
"""

import math
import sys
from statistics import NormalDist

import gymnasium
import numpy as np
from gymnasium import spaces

import fractile

DAYS, STRIKE, FEE = 30, 100.0, 0.003
DAILY_VOLATILITY = 0.2 / math.sqrt(252)
NORMAL = NormalDist()


def call(price, days):
    """The option's value and delta, by Black and Scholes with no interest."""
    if not days:
        return max(price - STRIKE, 0.0), float(price > STRIKE)
    width = DAILY_VOLATILITY * math.sqrt(days)
    moneyness = math.log(price / STRIKE) / width
    delta = NORMAL.cdf(moneyness + width / 2)
    return price * delta - STRIKE * NORMAL.cdf(moneyness - width / 2), delta


class Desk(gymnasium.Env):
    """The action is the shares to hold until tomorrow. The reward is the day's profit, with the option at its value."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))  # Days left, the price, the shares held, and delta.
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.days, self.price, self.shares = DAYS, STRIKE, 0.0
        self.owed, delta = call(self.price, DAYS)
        return np.array([DAYS, self.price, 0, delta], np.float32), {}

    def step(self, action):
        shares, before = float(action[0]), self.price
        self.price *= self.np_random.lognormal(-(DAILY_VOLATILITY**2) / 2, DAILY_VOLATILITY)
        self.days -= 1
        owed, delta = call(self.price, self.days)
        traded = before * abs(shares - self.shares) + (0 if self.days else self.price * shares)
        profit = shares * (self.price - before) + self.owed - owed - FEE * traded
        self.shares, self.owed = shares, owed
        return np.array([self.days, self.price, shares, delta], np.float32), profit, not self.days, False, {}


gymnasium.register("Desk-v0", Desk)


def delta_hedged(episodes):
    env, profits = Desk(), np.zeros(episodes)
    for episode in range(episodes):
        (*_, delta), _ = env.reset(seed=episode)
        for _ in range(DAYS):
            (*_, delta), profit, *_ = env.step([delta])
            profits[episode] += profit
    return profits


def worst(profits):
    return np.sort(profits)[: max(1, len(profits) // 20)]


def draw(results, picture):
    from matplotlib.figure import Figure

    figure, edges = Figure(figsize=(9, 2.8), layout="constrained"), np.arange(-3.5, 1.5, 0.1)
    for axes, (name, profits) in zip(figure.subplots(1, len(results), sharey=True), results.items()):
        for shown, colour in ((profits, "#2563c9"), (worst(profits), "#e0700b")):
            axes.stairs(100 * np.histogram(shown, edges)[0] / len(profits), edges, fill=True, color=colour)
        axes.set_title(f"{name}\nmean {profits.mean():.2f}, worst 5% (orange) {worst(profits).mean():.2f}")
        axes.set(xlabel="profit and loss", ylabel="% of episodes")
        axes.label_outer()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=110)


def main(picture="hedging.png", episodes=20_000, **settings):
    policy = fractile.train(Desk, episode_risk="cvar:0.05", **settings or {"minutes": 3}).policy
    results = {"Delta hedging": delta_hedged(episodes), "fractile": fractile.evaluate(policy, Desk, episodes).returns}
    for name, profits in results.items():
        print(f"{name}: mean {profits.mean():.3f}, worst 5% {worst(profits).mean():.3f}")
    draw(results, picture)


if __name__ == "__main__":
    main(*sys.argv[1:2])
