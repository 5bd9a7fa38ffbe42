"""Kinds of log in which the true worth of a rule, or of a trained policy, is known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from benchmarks.tasks.continuous_tasks import habit, market_value, market_weeks
from benchmarks.tasks.logged_tasks import TASKS

ROWS, TRAINING_SEED = 15_000, 10_000


@dataclass(frozen=True)
class Kind:
    """`truth(rule or policy)` gives its mean return and that of the logs. With no `rule`, a policy is trained."""

    log: Callable  # Of a seed.
    truth: Callable
    rule: Callable | None = None
    roles: dict = field(default_factory=dict)
    holds_the_answer: bool = True


def of_task(task):
    def truth(policy):
        return np.dot(*task.returns_of(policy.act)), np.dot(*task.logged_returns())

    return Kind(partial(task.logs, ROWS), truth)


def one_step(log, rule, value, logged, holds_the_answer=True, **roles):
    return Kind(log, lambda _: (value, logged), rule, roles | {"episode": "none"}, holds_the_answer)


def wide(seed, rows=8_000):
    """One of 40 labs drives both the treatment and the outcome."""
    generator = np.random.default_rng(seed)
    seen = pd.DataFrame(generator.normal(size=(rows, 40)).round(2), columns=[f"lab{own:02}" for own in range(40)])
    sick = seen["lab00"].abs() > 1
    treated = generator.random(rows) < np.where(sick, 0.8, 0.2)
    reward = 10 - 4 * sick + 0.3 * treated + generator.normal(size=rows)
    return seen.assign(action=np.where(treated, "treat", "wait"), reward=reward)


def ramp(seed, rows=8_000):
    """An offer that costs 0.3 goes from 10% to 90% of the customers, as sales rise."""
    generator = np.random.default_rng(seed)
    day = np.sort(generator.integers(60, size=rows))
    offered = generator.random(rows) < 0.1 + 0.8 * day / 59
    seen = {"date": np.datetime64("2024-10-01") + day, "basket": generator.normal(size=rows).round(2)}
    reward = 10 + day / 15 - 0.3 * offered + generator.normal(size=rows)
    return pd.DataFrame(seen | {"action": np.where(offered, "offer", "none"), "reward": reward})


def noise(seed, episodes=400):
    """Rewards depend on nothing. Each log starts with the rows that the policy learned from."""
    generator, rows = np.random.default_rng(seed), 10 * episodes
    frame = pd.DataFrame(generator.normal(size=(rows, 13)), columns=[*(f"x{own}" for own in range(12)), "reward"])
    frame = frame.assign(action=generator.integers(2, size=rows))
    frame = frame if seed == TRAINING_SEED else pd.concat([noise(TRAINING_SEED), frame])
    return frame.assign(episode=np.arange(len(frame)) // 10)


def discounts(seed, customers=1_500):
    """A discount pays 1 today, and costs 0.4 on each later day. No column counts them."""
    generator = np.random.default_rng(seed)
    given, mood = generator.random((customers, 10)) < 0.5, generator.normal(size=(customers, 10)).round(2)
    reward = 5 + mood + given - 0.4 * (given.cumsum(axis=1) - given) + generator.normal(size=given.shape)
    columns = {"episode": np.arange(customers)[:, None], "day": np.arange(10), "mood": mood, "reward": reward}
    columns["action"] = np.where(given, "discount", "none")
    return pd.DataFrame({name: np.broadcast_to(own, given.shape).ravel() for name, own in columns.items()})


def scored(seed, rows=8_000):
    """The logging rule read a score that the table lacks, and wrote down its chances."""
    generator = np.random.default_rng(seed)
    score, age = generator.normal(size=rows), generator.integers(20, 80, rows)
    chance = 0.05 + 0.9 * expit(2 * score)
    called = generator.random(rows) < chance
    reward = age / 33 + score - 0.2 * called + generator.normal(size=rows)
    columns = {"age": age, "action": np.where(called, "call", "none"), "reward": reward}
    return pd.DataFrame(columns | {"chance": np.where(called, chance, 1 - chance)})


def shared_days(seed, days=40, customers=25):
    """A day's customers share its action and its luck."""
    generator, day = np.random.default_rng(seed), np.repeat(np.arange(days), customers)
    promoted, luck = generator.random(days) < 0.5, generator.normal(size=days)
    reward = luck[day] - 0.2 * promoted[day] + generator.normal(size=len(day))
    columns = {"day": day, "basket": generator.normal(size=len(day)).round(2), "reward": reward}
    return pd.DataFrame(columns | {"action": np.where(promoted[day], "promote", "none")})


def stores(seed, rows=8_000):
    """Half of 300 stores, whose numbers mean nothing, both sell more and advertise more."""
    generator = np.random.default_rng(seed)
    store = generator.integers(300, size=rows)
    is_large = np.random.default_rng(0).permutation(300)[store] < 150
    shown = generator.random(rows) < np.where(is_large, 0.8, 0.2)
    columns = {"store": 1_000 + store, "basket": generator.normal(size=rows).round(2)}
    reward = 2 * is_large - 0.2 * shown + generator.normal(size=rows)
    return pd.DataFrame(columns | {"action": np.where(shown, "advertise", "none"), "reward": reward})


def rare_losses(seed, rows=5_000):
    """A loan pays 1, and loses 1,000 once in 500."""
    generator = np.random.default_rng(seed)
    lent = generator.random(rows) < 0.5
    reward = lent * np.where(generator.random(rows) < 1 / 500, -1_000, 1) + generator.normal(size=rows)
    columns = {"income": generator.normal(size=rows).round(2), "reward": reward}
    return pd.DataFrame(columns | {"action": np.where(lent, "lend", "decline")})


def allergies(seed, rows=8_000):
    """The 4% who are allergic never get the drug, which would cost them 50."""
    generator = np.random.default_rng(seed)
    seen = {"age": generator.integers(20, 80, rows), "allergic": generator.random(rows) < 0.04}
    given = (generator.random(rows) < 0.5) & ~seen["allergic"]
    return pd.DataFrame(
        seen | {"action": np.where(given, "drug", "none"), "reward": given + generator.normal(size=rows)}
    )


def subscribers(seed, people=2_000, months=24):
    """They join over two years, and many are still there. Offers keep them, and have become more usual."""
    generator, rows = np.random.default_rng(seed), []
    person, month = np.arange(people), generator.integers(months, size=people)
    while len(person):
        offered = generator.random(len(person)) < 0.2 + 0.6 * month / months
        left = generator.random(len(person)) < np.where(offered, 0.08, 0.12)
        columns = {"episode": person, "month": np.datetime64("2023-01") + month, "terminated": left}
        columns |= {"usage": generator.normal(size=len(person)).round(2), "action": np.where(offered, "offer", "none")}
        rows.append(pd.DataFrame(columns | {"reward": 1 - 0.1 * offered + generator.normal(0, 0.3, len(person))}))
        person, month = (own[~left & (month + 1 < months)] for own in (person, month + 1))
    return pd.concat(rows)


def subscribers_truth(_, steps=23):
    """The longest running episode shows 23 steps. Over the logged steps, the chance of an offer is 0.57."""
    return tuple((1 - 0.1 * offers) * np.sum((0.88 + 0.04 * offers) ** np.arange(steps)) for offers in (1, 0.57))


def pricing(row, generator=None):
    return {"price": 14 - row["stock"] / 40 + row["visitors"] / 100, "advertising": 20 + 0 * row["stock"]}


class Sepsis:
    """ICU-Sepsis (Choudhary et al. 2024), under its clinicians. It needs `pip install icu-sepsis`."""

    def __init__(self):
        from icu_sepsis.envs.sepsis import ICUSepsisEnv

        env = ICUSepsisEnv()
        self.moves, self.starts, self.clinicians = env.dynamics["tx_mat"], env.dynamics["d_0"], env.expert_policy
        self.paid, self.sofa = env.dynamics["r_mat"], env.sofa_scores.ravel()
        self.patients = np.arange(len(self.starts)) < 713
        # The best of the treatments that the clinicians often choose, if they then went on as they do.
        worth = np.sum(self.moves * (self.paid + self.values(self.clinicians)), axis=2)
        often = self.clinicians >= self.clinicians.max(axis=1, keepdims=True) / 2
        self.choices = np.where(often, worth, -1).argmax(axis=1)

    def values(self, chances):
        moves = chances[:, :, None] * self.moves * self.patients[:, None, None]
        return np.linalg.solve(np.eye(len(moves)) - moves.sum(axis=1), np.sum(moves * self.paid, axis=(1, 2)))

    def truth(self):
        return tuple(self.starts @ self.values(own) for own in (np.eye(25)[self.choices], self.clinicians))

    def log(self, seed, patients=3_000):
        generator, rows = np.random.default_rng(seed), []

        def drawn(chances):
            return np.sum(chances.cumsum(axis=1)[:, :-1] < generator.random((len(chances), 1)), axis=1)

        patient, state = np.arange(patients), drawn(np.tile(self.starts, (patients, 1)))
        while len(patient):
            action = drawn(self.clinicians[state])
            reached = drawn(self.moves[state, action])
            columns = {"episode": patient, "state": state, "sofa": self.sofa[state], "action": action}
            rows.append(pd.DataFrame(columns | {"reward": self.paid[state, action, reached]}))
            patient, state = patient[self.patients[reached]], reached[self.patients[reached]]
        return pd.concat(rows).sort_values("episode", kind="stable")


def always(action):
    return lambda row: action


sepsis = cache(Sepsis)
_SICK = 2 * ndtr(-1.005)  # The labs are rounded.
KINDS = {name: of_task(task) for name, task in TASKS.items()} | {
    "Forty columns": one_step(
        wide,
        lambda row: "treat" if row["lab01"] > 1 else "wait",
        10 - 4 * _SICK + 0.3 * _SICK / 2,
        10 - 4 * _SICK + 0.3 * (0.2 + 0.6 * _SICK),
    ),
    "Ramp": one_step(ramp, always("offer"), 9.7 + 29.5 / 15, 9.85 + 29.5 / 15, order="date"),
    "Ramp, no date": one_step(ramp, always("offer"), 9.7 + 29.5 / 15, 9.85 + 29.5 / 15, ignore="date"),
    "Training rows": Kind(noise, lambda _: (0, 0)),
    "Later cost": Kind(discounts, lambda _: (42, 46), always("discount")),
    "Logged chances": one_step(scored, always("call"), 1.3, 1.4, propensity="chance"),
    "Clusters": one_step(shared_days, always("promote"), -0.2, -0.1, cluster="day"),
    "Clusters, not named": one_step(shared_days, always("promote"), -0.2, -0.1, ignore="day"),
    "Store numbers": one_step(stores, always("advertise"), 0.8, 0.9),
    "Still running": Kind(subscribers, subscribers_truth, always("offer"), {"order": "month"}),
    "Market": Kind(
        lambda seed: pd.DataFrame(market_weeks(habit, ROWS // 5, seed)),
        lambda rule: (market_value(rule, 400_000), market_value(habit, 400_000)),
        pricing,
        {"action": ["price", "advertising"]},
    ),
    "ICU-Sepsis": Kind(
        lambda seed: sepsis().log(seed), lambda _: sepsis().truth(), lambda row: sepsis().choices[row["state"]]
    ),
    "Rare losses": one_step(rare_losses, always("lend"), -1.002, -0.501, holds_the_answer=False),
    "Allergies": one_step(allergies, always("drug"), 0.96 - 0.04 * 50, 0.48, holds_the_answer=False),
}
