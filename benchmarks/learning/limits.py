"""What a run earns within limits in five minutes on one core. It skips what it has results for.

taskset -c CORE python -m benchmarks.learning.limits [TASK...]
"""

import statistics
import sys
from functools import partial

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.limit_tasks import SPEED_LIMITS, SpeedLimit, workshop, workshop_figures, workshop_optimum

MINUTES, SEEDS, EPISODES = 5, range(3), 100
TASKS = {"Workshop": (workshop.Workshop, workshop.LIMITS)}
TASKS |= {name: (partial(SpeedLimit, name), ["cost<=25"]) for name in SPEED_LIMITS}
PUBLISHED = {"HalfCheetah-v5": 2_834, "Hopper-v5": 1_093, "Walker2d-v5": 2_996}  # OmniSafe's best within the limit.


def measured(task, seed):
    env, limits = TASKS[task]
    try:
        run = fractile.train(env, limits=limits, minutes=MINUTES, seed=seed, progress=False)
    except fractile.LimitsNotMet as error:
        run = error.run
    if task == "Workshop":
        figures = workshop_figures(run.policy)
    else:
        result = fractile.evaluate(run.policy, env, EPISODES)
        figures = {"return": result.mean, "cost": result.limits["cost"][0]}
    return {name: float(f"{value:.4g}") for name, value in figures.items()} | {
        "met": run.policy.limits.met,
        "steps": run.steps,
    }


def table_row(task):
    rows = sorted((row for row in read_results("limits") if row["task"] == task), key=lambda row: row["seed"])
    limits = TASKS[task][1]

    def listed(name):
        return ", ".join(f"{row[name]:g}" for row in rows)

    return (
        task,
        f"{PUBLISHED.get(task) or workshop_optimum(limits)['return']:,.4g}",
        f"**{statistics.median(row['return'] for row in rows):,g}** ({listed('return')})",
        "; ".join(f"`{limit}`: {listed(limit.partition('<')[0])}" for limit in limits),
        f"{sum(row['met'] for row in rows)} of {len(rows)}",
    )


if __name__ == "__main__":
    measure_missing(
        "limits", ("task", "seed"), [(task, seed) for seed in SEEDS for task in sys.argv[1:] or TASKS], measured
    )
    done = [task for task in TASKS if any(row["task"] == task for row in read_results("limits"))]
    write_table("risk.md", "limits", ("Task", "Reference", "Return", "Costs", "Checks passed"), map(table_row, done))
