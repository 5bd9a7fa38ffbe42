"""Ten days of a flower stall, whose cooler sometimes fails: the best mean against the best worst days.

Needs Matplotlib: pip install ".[report]"

python examples/stock_keeping.py [picture.png]
"""

import sys
from functools import cache

import gymnasium
import numpy as np
from gymnasium import spaces

import fractile

DAYS, ROOM, PRICE, COST = 10, 4, 7, 3
DEMAND = (0.1, 0.2, 0.3, 0.25, 0.15)  # The chances of 0 to 4 crates a day.
FAILURE, DISPOSAL = 0.02, 25  # The cooler's chance of failing in a night, and what each spoiled crate then costs.


@cache
def outcomes(day, crates, order):
    """Each way that a day can go, as (chance, profit, crates left). The stall orders up to `order` crates."""
    held, ways = max(crates, order), []
    for demand, chance in enumerate(DEMAND):
        left = max(held - demand, 0)
        profit = PRICE * (held - left) - COST * (held - crates)
        ways += [(chance * (1 - FAILURE), profit, left), (chance * FAILURE, profit - DISPOSAL * left, 0)]
    return ways


class Stall(gymnasium.Env):
    observation_space = spaces.Dict(day=spaces.Discrete(DAYS + 1), crates=spaces.Discrete(ROOM + 1))
    action_space = spaces.Discrete(ROOM + 1)
    action_names = tuple(f"fill to {crates}" for crates in range(ROOM + 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.crates = 0
        return {"day": 0, "crates": 0}, {}

    def step(self, action):
        luck = self.np_random.random()
        ways = outcomes(self.day, self.crates, action)
        _, profit, self.crates = next((way for way in ways if (luck := luck - way[0]) < 0), ways[-1])
        self.day += 1
        return {"day": self.day, "crates": self.crates}, profit, self.day == DAYS, False, {}


gymnasium.register("Stall-v0", Stall)


def draw(results, picture):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (level, result) in zip(figure.subplots(1, len(results), sharey=True), results.items()):
        returns, edges = np.sort(result.returns), np.arange(-120.5, 160, 7)
        for shown, colour in ((returns, "#2563c9"), (returns[: len(returns) // 20], "#e0700b")):
            axes.stairs(100 * np.histogram(shown, edges)[0] / len(returns), edges, fill=True, color=colour)
        axes.set_title(f"episode_risk = {level}\nmean {result.mean:.0f}, worst 5% (orange) {result.cvar(0.05):.0f}")
        axes.set(xlabel="profit of ten days", ylabel="% of episodes", yscale="log", ylim=(0.02, 100))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.label_outer()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=110)


def main(picture="stock-keeping.png", episodes=20_000, **settings):
    policy = fractile.train(Stall, episode_risk="cvar:0.05", **settings).policy
    results = {
        level: fractile.evaluate(policy, Stall, episodes, episode_risk=level) for level in ("cvar:1", "cvar:0.05")
    }
    for level, result in results.items():
        print(f"{level}: mean {result.mean:.1f}, worst 5% {result.cvar(0.05):.1f}")
    draw(results, picture)


if __name__ == "__main__":
    main(*sys.argv[1:2])
