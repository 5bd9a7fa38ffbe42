"""How near `episode_risk` comes to the exact optimum at its defaults.

python -m benchmarks.learning.episode_risk [TASK...]

It takes an hour and a half on one core, and skips the runs that it has results for.
"""

import sys
import time
from pathlib import Path

import numpy as np

import fractile
from benchmarks.pages import measure_missing, read_results, write_table

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import stock_keeping

from benchmarks.tasks import exact_tasks as exact

STALL = exact.Rounds(stock_keeping.DAYS, stock_keeping.outcomes, stock_keeping.ROOM + 1, stock_keeping.ROOM + 1)
TASKS = exact.TUNED | {"Flower stall": (STALL, ("cvar:0.05",))} | exact.HELD_OUT | exact.LONG
MINUTES = 5  # For the long tasks, which have three seeds.


def measured(name, kind, seed):
    """One training, at the first objective of a kind, serves them all. Each gets its value and its prediction."""
    task, specs = TASKS[name][0], [spec for spec in TASKS[name][1] if spec.startswith(kind)]
    env, seen = (stock_keeping.Stall, lambda day, crates: ([crates], [day])) if task is STALL else (task, None)
    settings = {"minutes": MINUTES if name in exact.LONG else None, "forecast_steps": 0, "progress": False}
    start = time.perf_counter()
    policy = fractile.train(env, episode_risk=exact.in_units(task, specs[0]), seed=seed, **settings).policy
    seconds = round(time.perf_counter() - start)
    return {"seconds": seconds} | {
        spec: np.round(exact.achieved(task, policy, spec, seen)[:2], 4).tolist() for spec in specs
    }


def table_row(name, spec):
    task, rows = TASKS[name][0], [row for row in read_results("episode-risk") if row["task"] == name and spec in row]
    values, predicted = np.array([row[spec] for row in sorted(rows, key=lambda row: row["seed"])]).T
    blind, best = exact.blind(task, spec), exact.optimum(task, spec)
    gained, span = 100 * (values - blind) / (best - blind), 1 if "reach" in spec else np.ptp(exact.return_range(task))
    by_seed = f"**{np.median(gained):.0f}** ({', '.join(f'{share:.0f}' for share in gained)})"
    error, seconds = np.abs(predicted - values).max() / span, max(row["seconds"] for row in rows)
    return name, f"`{spec}`", f"{blind:.3f}", f"{best:.3f}", by_seed, f"{error:.1%}", seconds


if __name__ == "__main__":
    trainings = dict.fromkeys((name, spec.partition(":")[0]) for name, (_, specs) in TASKS.items() for spec in specs)
    cells = [(*own, seed) for seed in range(5) for own in trainings if seed < 3 or own[0] not in exact.LONG]
    wanted = [cell for cell in cells if cell[0] in (sys.argv[1:] or TASKS)]
    measure_missing("episode-risk", ("task", "kind", "seed"), wanted, measured)
    done = {row["task"] for row in read_results("episode-risk")}
    header = "Task", "Objective", "Blind", "Optimum", "Gained, %", "Worst prediction", "Longest run, s"
    write_table(
        "risk.md",
        "exact",
        header,
        [table_row(name, spec) for name, (_, specs) in TASKS.items() for spec in specs if name in done],
    )
