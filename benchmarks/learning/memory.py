"""Agents with memory at their defaults, for docs/memory.md. It needs popgym, and skips what it has results for.

python -m benchmarks.learning.memory scores        # About half an hour on one core.
python -m benchmarks.learning.memory spread
python -m benchmarks.learning.memory race PYTHON
    # Beside sb3-contrib, which PYTHON has, with popgym. Keep the machine quiet.
"""

import itertools
import math
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from scipy.stats import norm

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.memory_tasks import RACE_EPISODES, RACE_PERIOD, TASKS

SEEDS, LEVELS, DELAY, SPREADS = range(3), (np.arange(16) + 0.5) / 16, 5, (1, 3)
PATIENCE = 3  # The peer is stopped at so many times fractile's time.
SPREAD_ROWS = {
    "Cue in sight, no memory": (True, {"quantiles": 16}),
    "Cue remembered": (False, {"memory": "gru"}),
    "Cue remembered, `td_lambda = 1`": (False, {"memory": "gru", "td_lambda": 1}),
}


class Storm:
    """A cue says whether the last reward, which is normal, has a spread of 1 or of 3. No action matters."""

    observation_space, action_space = Discrete(3 * (DELAY + 1)), Discrete(2)

    def __init__(self, in_sight):
        self.in_sight = in_sight

    def seen(self, time, cue):
        return 3 * time + (1 + cue) * (self.in_sight | (time == 0))

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (0, cue), fractile.TimeStep(self.seen(0, cue))

    def step(self, state, action, key):
        (time, cue), ended = state, state[0] == DELAY
        reward = ended * jnp.array(SPREADS)[cue] * jax.random.normal(key)
        return (time + 1, cue), fractile.TimeStep(self.seen(jnp.minimum(time + 1, DELAY), cue), reward, ended)


def storm_errors(policy, env, gamma):
    """At an episode's first step and its last: the quantiles' mean error, and their spread, over the true spread."""
    found = []
    for cue, spread in enumerate(SPREADS):
        actor, truth = policy.actor(), spread * norm.ppf(LEVELS)
        for time_ in range(DELAY + 1):
            actor.act(env.seen(time_, cue), reward=0)
            if time_ in (0, DELAY):
                forecast = actor.forecast(LEVELS) / gamma ** (DELAY - time_)  # The head discounts what is to come.
                found.append((gamma**DELAY * np.abs(forecast - truth).mean() / spread, forecast.std() / truth.std()))
    return np.array(found).T


def spread(row, seed):
    in_sight, settings = SPREAD_ROWS[row]
    policy = fractile.train(
        Storm(in_sight), steps=100_000, seed=seed, forecast_steps=0, progress=False, **settings
    ).policy
    errors, spreads = storm_errors(policy, Storm(in_sight), 0.99)
    return {"error": round(errors.mean(), 4), "spread": round(spreads.mean(), 3)}


def score(task, seed):
    began = time.perf_counter()
    policy = fractile.train(TASKS[task][0], memory="gru", seed=seed, forecast_steps=0, progress=False).policy
    return {
        "seconds": round(time.perf_counter() - began),
        "score": round(fractile.evaluate(policy, TASKS[task][0]).mean, 3),
    }


def until_score(task, seed):
    env, goal = TASKS[task]
    checks = {"eval_period_steps": RACE_PERIOD, "eval_episodes": RACE_EPISODES, "stop_at_return": goal}
    sys.exit(not fractile.train(env, memory="gru", seed=int(seed), forecast_steps=0, progress=False, **checks).stopped)


def race(python, task, seed):
    """Each is timed from its launch to its first evaluation that reaches the score."""

    def seconds(command, limit):
        began = time.perf_counter()
        try:
            subprocess.run([*command, task, str(seed)], check=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return None
        except subprocess.CalledProcessError as error:
            if error.returncode != 3:  # It ended without the score.
                raise
            return math.inf
        return round(time.perf_counter() - began)

    own = seconds([sys.executable, "-m", __spec__.name, "until"], None)
    return {"own": own, "peer": seconds([python, "-m", "benchmarks.peers.recall_ppo"], PATIENCE * own)}


def write_tables():
    def cells(name, key, value, field, text="{:g}".format):
        rows = sorted((row for row in read_results(name) if row[key] == value), key=lambda row: row["seed"])
        return ", ".join(
            text(row[field]) if row[field] is not None else f"over {PATIENCE * row['own']}" for row in rows
        )

    def longest(task):
        return max((row["seconds"] for row in read_results("recall") if row["task"] == task), default="")

    rows = [(task, goal, cells("recall", "task", task, "score"), longest(task)) for task, (_, goal) in TASKS.items()]
    write_table("memory.md", "scores", ("Task", "To reach", "Scores", "Longest run, s"), rows)
    rows = [(task, *(cells("recall-race", "task", task, side) for side in ("own", "peer"))) for task in TASKS]
    write_table("memory.md", "race", ("Task", "fractile, s", "RecurrentPPO, s"), rows)
    rows = [
        (row, *(cells("recall-spread", "row", row, own, "{:.1%}".format) for own in ("error", "spread")))
        for row in SPREAD_ROWS
    ]
    write_table("memory.md", "spread", ("Agent", "Error", "Spread"), rows)


def by_seed(names):
    return [(name, seed) for seed, name in itertools.product(SEEDS, names)]


if __name__ == "__main__":
    {
        "scores": lambda: measure_missing("recall", ("task", "seed"), by_seed(TASKS), score),
        "spread": lambda: measure_missing("recall-spread", ("row", "seed"), by_seed(SPREAD_ROWS), spread),
        "race": lambda python: measure_missing(
            "recall-race", ("task", "seed"), by_seed(TASKS), lambda *cell: race(python, *cell)
        ),
        "until": until_score,
    }[sys.argv[1]](*sys.argv[2:])
    write_tables()
