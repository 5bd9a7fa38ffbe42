"""What a rule adds to a run. It skips what it has results for.

taskset -c CORE python -m benchmarks.learning.starts [TASK...]
"""

import statistics
import sys

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.lost_sales import LostSales, daily_cost
from benchmarks.tasks.rule_tasks import Erratic, Lock, base_stock, swing

SEEDS, NEAR = range(3), 1.5
SPARSE = {
    "Lock": (Lock, lambda: Erratic(Lock().digit, 0.15, 4), 50_000),
    "MountainCar-v0": ("MountainCar-v0", lambda: Erratic(swing, 0.45, 3), 50_000),
}
STARTS = {"rule": {"init_from": base_stock}, "scratch": {}, "scratch, averaged": {"average_share": 0.3}}


def lost_sales(start, seed):
    """The excess over the optimum at each 20,000 steps of a run with no set length, until it is near."""
    optimum, curve = daily_cost(), {}

    def near(metrics, policy):
        curve[metrics["step"]] = round(100 * (daily_cost(policy.act) / optimum - 1), 2)
        return curve[metrics["step"]] <= NEAR

    fractile.train(LostSales, seed=seed, log_period_steps=20_000, callback=near, progress=False, **STARTS[start])
    return {"curve": curve}


def measured(task, start, seed):
    if task not in SPARSE:
        return lost_sales(start, seed)
    env, rule, steps = SPARSE[task]
    given = rule() if start == "rule" else None
    policy = fractile.train(env, init_from=given, steps=steps, seed=seed, forecast_steps=0, progress=False).policy
    result = fractile.evaluate(policy, env, 200, against=rule())
    return {"return": result.mean, "rule": result.against.mean}


def by_seed(task, start, figure):
    rows = [row for row in read_results("starts") if (row["task"], row["start"]) == (task, start)]
    values = [figure(row) for row in sorted(rows, key=lambda row: row["seed"])]
    return f"**{statistics.median(values):,.4g}** ({', '.join(f'{value:,.4g}' for value in values)})" if values else ""


def table():
    def steps_to_near(row):
        step, excess = list(row["curve"].items())[-1]
        return int(step) // 1_000 if excess <= NEAR else float("inf")

    figures = {f"thousands of steps to within {NEAR}%": steps_to_near}
    figures["worst policy on the way, % above the optimum"] = lambda row: max(row["curve"].values())
    for label, figure in figures.items():
        yield f"Lost sales: {label}", *(by_seed("Lost sales", start, figure) for start in STARTS)
    for task, (_, _, steps) in SPARSE.items():
        label = f"{task}: return after {steps:,} steps"
        yield label, *(by_seed(task, start, lambda row: row["return"]) for start in STARTS)


if __name__ == "__main__":
    cells = [("Lost sales", start, seed) for start in STARTS for seed in SEEDS]
    cells += [(task, start, seed) for task in SPARSE for start in ("rule", "scratch") for seed in SEEDS]
    wanted = [cell for cell in cells if cell[0] in (sys.argv[1:] or [cell[0]])]
    measure_missing("starts", ("task", "start", "seed"), wanted, measured)
    write_table("parts.md", "starts", ("", "From the rule", "From scratch", "From scratch, averaged"), table())
