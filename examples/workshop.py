"""Thirty shifts of a press: earn the most, with a breakdown in at most 5% of months, and within an energy budget.

python examples/workshop.py
"""

from functools import cache

import gymnasium
import numpy as np
from gymnasium import spaces

import fractile

SHIFTS, WORN, SERVICE, SERVICE_COST = 30, 5, 4, 12
PRICES = (2, 4, 7)
PRICE_MOVES = ((0.7, 0.3, 0.0), (0.2, 0.6, 0.2), (0.0, 0.3, 0.7))
LIMITS = ["breakdown<=0.05", "energy<=4500"]


@cache
def shift(wear, market, action):
    """The profit, the energy in kWh, the chance of a breakdown, and the chance of each next (wear, market)."""
    speed = 0 if action == SERVICE else action
    wears = [(0, 1.0)] if action == SERVICE else [(wear, 1 - 0.12 * speed), (min(wear + 1, WORN), 0.12 * speed)]
    moves = [((worn, to), chance * own) for worn, chance in wears for to, own in enumerate(PRICE_MOVES[market])]
    profit = PRICES[market] * speed - SERVICE_COST * (action == SERVICE)
    return profit, 40.0 * speed**2, 0.0004 * speed * wear**2, moves


class Workshop(gymnasium.Env):
    observation_space = spaces.Box(0, np.array([SHIFTS, WORN, len(PRICES) - 1], np.float32))
    action_space = spaces.Discrete(5)
    action_names = ("idle", "slow", "steady", "fast", "service")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, (0, 1)
        return np.array([self.time, *self.state], np.float32), {}

    def step(self, action):
        profit, energy, risk, moves = shift(*self.state, int(action))
        breaks, luck = self.np_random.random() < risk, self.np_random.random()
        self.time += 1
        self.state = next((state for state, chance in moves if (luck := luck - chance) < 0), self.state)
        obs = np.array([self.time, *self.state], np.float32)
        return obs, profit, breaks or self.time == SHIFTS, False, {"breakdown": breaks, "energy": energy}


gymnasium.register("Workshop-v0", Workshop)


def main(**settings):
    policy = fractile.train(Workshop, limits=LIMITS, **settings).policy
    print(fractile.meet_limits(policy, ["breakdown<=0.1"], Workshop).limits)


if __name__ == "__main__":
    main()
