"""Tasks whose logs can be drawn as tables, and under which any policy's returns are known exactly."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Task:
    """`outcomes(step, state, action)` lists (chance, reward, next state or None). `seen` gives a state's columns."""

    horizon: int
    starts: tuple
    actions: tuple
    outcomes: Callable
    seen: Callable
    rule: Callable  # What the logs do, when they do not act at random.
    gauges: int = 0  # Further columns, of numbers that mean nothing.

    @property
    def readings(self):
        """What the gauges may show. They are many, and few enough to sum over."""
        values = np.random.default_rng(0).normal(50, 10, (300 if self.gauges else 1, self.gauges)).round(2)
        return [{f"gauge_{place}": value for place, value in enumerate(row)} for row in values]

    def logs(self, rows, seed, noise=0.3):
        generator, table, episode, readings = np.random.default_rng(seed), [], 0, self.readings
        while len(table) < rows:
            state, episode = self.starts[generator.integers(len(self.starts))], episode + 1
            for step in range(self.horizon):
                action = generator.integers(len(self.actions)) if generator.random() < noise else self.rule(step, state)
                ways, seen = self.outcomes(step, state, action), self.seen(step, state)
                _, reward, state = ways[np.searchsorted(np.cumsum([way[0] for way in ways[:-1]]), generator.random())]
                seen |= readings[generator.integers(len(readings))]
                table.append({"episode": episode, **seen, "action": self.actions[action], "reward": reward})
                if state is None:
                    break
        return pd.DataFrame(table)

    def returns(self, chances):
        """The returns in order, and each one's chance. `chances(step, states)` has a row of actions for each state."""
        places, totals = {state: {0: 1 / len(self.starts)} for state in self.starts}, defaultdict(float)
        for step in range(self.horizon):
            following = defaultdict(lambda: defaultdict(float))
            for (state, so_far), shares in zip(places.items(), chances(step, list(places)) if places else ()):
                for action in np.flatnonzero(shares):
                    for chance, reward, reached in self.outcomes(step, state, action):
                        into = totals if reached is None or step + 1 == self.horizon else following[reached]
                        for total, before in so_far.items():
                            into[total + reward] += before * shares[action] * chance
            places = following
        return np.array(sorted(totals.items())).T

    def returns_of(self, act):
        """`act` takes a DataFrame, and gives the actions' names."""
        readings = self.readings

        def chances(step, states):
            frame = pd.DataFrame([self.seen(step, state) | reading for state in states for reading in readings])
            padded = frame.iloc[np.arange(1 << max(8, len(frame).bit_length())) % len(frame)]  # To compile few sizes.
            chosen = np.asarray(act(padded))[: len(frame)].reshape(len(states), -1, 1)
            return np.mean(chosen == np.array(self.actions), axis=1)

        return self.returns(chances)

    def logged_returns(self, noise=0.3):
        sure = (1 - noise) * np.eye(len(self.actions)) + noise / len(self.actions)
        return self.returns(lambda step, states: sure[[self.rule(step, state) for state in states]])


def _shop(day, state, order):
    stock, region = state
    held, demands = (
        min(stock + order, 8),
        {"north": (0.05, 0.1, 0.25, 0.35, 0.25), "south": (0.35, 0.35, 0.2, 0.07, 0.03)},
    )
    sales = [(chance, min(held, demand)) for demand, chance in enumerate(demands[region])]
    return [(chance, 9 * sold - 3 * order - (held - sold), (held - sold, region)) for chance, sold in sales]


def _press(step, state, action):
    """Run it, service it or replace it. A breakdown ends the episode."""
    wear, heavy = state
    wear, cost = ((wear, 0), (max(wear - 3, 0), 4_000), (0, 11_000))[action]
    failure = (0.002 * wear**2) * (1 + heavy)
    ways = [
        ((1 - failure) * chance / 2, 5_000 - cost - 200 * wear, (min(wear + more, 9), load))
        for more, chance in enumerate((0.1, 0.4, 0.5) if heavy else (0.5, 0.4, 0.1))
        for load in (False, True)
    ]
    return [*ways, (failure, -20_000 - cost, None)]


def _seats(day, state, price):
    """One customer a day, who buys or not."""
    seats, kind = state
    buys = {"family": (0.8, 0.35, 0.05), "student": (0.7, 0.15, 0.02), "business": (0.9, 0.8, 0.65)}[kind][price]
    sold = [(buys, (0.4, 0.7, 1.25)[price], seats - 1), (1 - buys, 0, seats)]
    return [(chance / 3, pay, (left, kind) if left else None) for chance, pay, left in sold for kind in _CUSTOMERS]


def _loans(month, state, action):
    """Call, wait or settle. A debt that is paid or settled ends the episode."""
    late, size = state
    pays = (0.55, 0.3, 1)[action] * (1 if action == 2 else 0.75**late)
    paid, cost = size * (0.5 if action == 2 else 1), 30 * (action == 0)
    return [(pays, paid - cost, None), (1 - pays, -cost, (late + 1, size))]


_CUSTOMERS = ("family", "student", "business")
TASKS = {
    "Shop": Task(
        10,
        tuple((stock, region) for stock in (0, 2, 4) for region in ("north", "south")),
        tuple(f"order_{count}" for count in range(5)),
        _shop,
        lambda day, state: {"day": day, "stock": state[0], "region": state[1]},
        lambda day, state: 2 if state[0] < 4 else 0,
    ),
    "Press": Task(  # Its logs do not show the time.
        20,
        ((0, False), (2, True), (4, False)),
        ("run", "service", "replace"),
        _press,
        lambda step, state: {"wear": state[0], "heavy": state[1]},
        lambda step, state: 2 if state[0] > 6 else 0,
    ),
    "Seats": Task(
        12,
        tuple((seats, kind) for seats in (3, 5) for kind in _CUSTOMERS),
        (40, 70, 125),
        _seats,
        lambda day, state: {"days_left": 12 - day, "seats": state[0], "customer": state[1]},
        lambda day, state: 0 if day > 5 else 1,
        gauges=4,
    ),
    "Debts": Task(  # Nothing was tuned on this one.
        5,
        tuple((late, size) for late in range(4) for size in range(40, 1_000, 60)),
        ("call", "wait", "settle"),
        _loans,
        lambda month, state: {"month": month, "late": state[0], "owed": state[1]},
        lambda month, state: 0 if month < 2 else 1,
        gauges=1,
    ),
}
