"""TQC at its defaults. It skips what it has results for. Run each under `taskset -c CORE`.

python -m benchmarks.learning.continuous stake
python -m benchmarks.learning.continuous logs
python -m benchmarks.learning.continuous swings
python -m benchmarks.learning.continuous race PYTHON
    # Beside sb3-contrib, sbx and RLtools, which PYTHON has: peers/tqc_peers.txt.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import cache

import numpy as np

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.peers.tqc_racer import RACES
from benchmarks.tasks.continuous_tasks import Stake, habit, market_value, market_weeks
from fractile.offline.collecting import collect

SEEDS, LEVELS = range(3), np.arange(1, 20) / 20
HEADS, CVAR = ("table", "implicit", "categorical"), 0.25
LIBRARIES = ("sb3_contrib", "sbx", "rltools", "fractile")


def stake(head, risk, seed):
    policy = fractile.train(Stake(), head=head, risk=risk, steps=20_000, seed=seed, progress=False).policy
    action = float(policy.act(0)[0])
    truth = Stake.quantiles(action, LEVELS)
    return {
        "action": round(action, 1),
        "error": round(np.abs(policy.quantiles(0, LEVELS) - truth).mean() / truth.std(), 3),
    }


def logs(cloning, seed):
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        os.environ["MINARI_DATASETS_PATH"] = scratch
        fractile.import_table(market_weeks(habit, 3_000, seed), "market-v0", action=["price", "advertising"])
        given = {} if cloning == "default" else {"cloning": cloning, "support": 0}
        policy = fractile.train(dataset="market-v0", seed=seed, progress=False, **given).policy
    return {"value": round(market_value(lambda seen, _: policy.act(seen))), "logged": round(market_value(habit))}


def swings(cloning, seed):
    """From a good policy's play alone, which never shows what other actions would do."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MINARI_DATASETS_PATH"] = scratch
        collect(teacher(), "swings-v0", 20_000, seed=seed)
        given = {"steps": 20_000, "seed": seed} | ({} if cloning == "default" else {"cloning": cloning, "support": 0})
        policy = fractile.train("Pendulum-v1", dataset="swings-v0", progress=False, **given).policy
    return {"value": round(fractile.evaluate(policy).mean), "logged": round(fractile.evaluate(teacher()).mean)}


@cache
def teacher():
    return fractile.train("Pendulum-v1", progress=False).policy


def race(python, library, measure, task, seed):
    """Each starts with nothing compiled. For `again`, the second of two launches counts."""
    command = [sys.executable if library == "fractile" else python, "-m", "benchmarks.peers.tqc_racer", library]
    command += ["rate", task] if measure == "rate" else ["race", task, str(seed)]
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"XDG_CACHE_HOME": cache, "TMPDIR": cache}
        outputs = [subprocess.check_output(command, env=variables) for _ in range(1 + (measure == "again"))]
    return json.loads(outputs[-1].splitlines()[-1])


def races():
    """RLtools has no TQC to do the same work with, and only it and fractile keep what they compile."""
    with_tqc = [library for library in LIBRARIES if library != "rltools"]
    cells = [(library, "rate", "HalfCheetah-v5", 0) for library in with_tqc]
    cells += [(library, "race", "Pendulum-v1", seed) for seed in SEEDS for library in LIBRARIES]
    return cells + [(library, "again", "Pendulum-v1", seed) for seed in SEEDS for library in LIBRARIES[2:]]


def write_tables():
    def found(name, **wanted):
        rows = (row for row in read_results(name) if wanted.items() <= row.items())
        return sorted(rows, key=lambda row: row["seed"])

    def listed(rows, field, form="g"):
        return ", ".join(format(row[field], form) for row in rows if field in row)

    def median(rows, field):
        return f"**{statistics.median(row[field] for row in rows):,g}**" + f" ({listed(rows, field)})" * (len(rows) > 1)

    rows = [
        (head, f"`{risk}`", f"{Stake.best(level):.0f}", listed(own, "action"), listed(own, "error", ".1%"))
        for head, (risk, level) in itertools.product(HEADS, (("mean", 1), (f"cvar:{CVAR}", CVAR)))
        if (own := found("continuous-stake", head=head, risk=risk))
    ]
    write_table("forecasts.md", "stake", ("Head", "Risk", "Best stake", "Stakes", "Errors"), rows)
    rows = [
        (
            name,
            listed(found("continuous-swings", cloning=name), "value"),
            listed(own, "value"),
        )
        for name in ("default", 0)
        if (own := found("continuous-logs", cloning=name))
    ]
    write_table("logs.md", "continuous", ("`cloning` and `support`", "Pendulum", "Market"), rows)
    titles = {("rate", "HalfCheetah-v5", "steps_per_second"): "Steps a second, on the same work"}
    for task, (goal, *_) in RACES.items():
        titles[("race", task, "seconds")] = f"Seconds to {goal:,} on `{task}`"
        titles[("again", task, "seconds")] = "The same, on a second launch"
    rows = [
        (title, *(median(own, field) if own else "" for own in each))
        for (measure, task, field), title in titles.items()
        if any(each := [found("continuous-race", library=library, measure=measure, task=task) for library in LIBRARIES])
    ]
    write_table("speed.md", "race", ("", "sb3-contrib", "sbx", "RLtools' SAC", "fractile"), rows)


def by_seed(*axes):
    return [(*cell, seed) for seed in SEEDS for cell in itertools.product(*axes)]


if __name__ == "__main__":
    {
        "stake": lambda: measure_missing(
            "continuous-stake", ("head", "risk", "seed"), by_seed(HEADS, ("mean", f"cvar:{CVAR}")), stake
        ),
        "logs": lambda: measure_missing("continuous-logs", ("cloning", "seed"), by_seed(("default", 0)), logs),
        "swings": lambda: measure_missing("continuous-swings", ("cloning", "seed"), by_seed(("default", 0)), swings),
        "race": lambda python: measure_missing(
            "continuous-race", ("library", "measure", "task", "seed"), races(), lambda *cell: race(python, *cell)
        ),
    }[sys.argv[1]](*sys.argv[2:])
    write_tables()
