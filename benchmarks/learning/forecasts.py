"""How true the forecasts are on fresh episodes.

    python -m benchmarks.learning.forecasts tasks
    # Needs gymnasium[mujoco]. Start it once for each core, under `taskset`.
    python -m benchmarks.learning.forecasts haul

It skips what it has results for, and resumes its runs in runs/forecasts.
"""

import itertools
import statistics
import sys
import warnings

import fractile
from benchmarks.learning import fresh_play
from benchmarks.pages import ROOT, measure_missing, read_results, write_table
from benchmarks.tasks import long_haul

SEEDS = range(3)
# The steps of each run. The last had no part in designing the forecaster.
TASKS = {
    "CartPole-v1": 56_000,
    "Acrobot-v1": 250_000,
    "LunarLander-v3": 250_000,
    "MinAtar/Breakout-v0": 1_000_000,
    "Pendulum-v1": 20_000,
    "Walker2d-v5": 100_000,
    "Swimmer-v5": 100_000,
    "HalfCheetah-v5": 100_000,
    "FrozenLake-v1": 50_000,
    "Hopper-v5": 40_000,
}


def trained(env, name, seed, steps):
    folder = ROOT / "runs" / "forecasts" / f"{name.replace('/', '-')}-{seed}"
    return fractile.train(env, seed=seed, steps=steps, out=folder, progress=False)


def rounded(figures):
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def task(name, seed):
    run = trained(name, name, seed, TASKS[name])
    states, said = fresh_play.sample(run.policy, name, run.settings["gamma"]), run.policy.calibration
    fitted, head = (rounded(fresh_play.judged(run.policy, states, calibrated)) for calibrated in (True, False))
    return {"steps": run.settings["steps"], "forecaster": fitted, "head": head, "said": said.coverage}


def haul(seed):
    run = trained(long_haul.LongHaul(), "LongHaul", seed, 500_000)
    return rounded(long_haul.errors(run.policy, run.settings["gamma"]))


def cell(values, form):
    """The median, and each seed."""
    return f"**{statistics.median(values):{form}}** ({', '.join(format(value, form) for value in values)})"


def task_row(name, own):
    def over(figure, side="forecaster"):
        return [row[side][figure] for row in own]

    blind = [
        row["forecaster"]["pinball"] / row["forecaster"]["blind"] for row in own if row["forecaster"]["blind"] > 0.01
    ]
    return (
        f"`{name}`",
        f"{own[0]['steps']:,}",
        cell(over("held"), ".0%"),
        f"{statistics.median(over('held', 'head')):.0%}",
        f"{statistics.median(blind):.2f}" if len(blind) == len(own) else "",
        cell([ours / theirs for ours, theirs in zip(over("pinball"), over("pinball", "head"))], ".2f"),
    )


def write_tables():
    results = sorted(read_results("forecasts"), key=lambda row: row["seed"])
    rows = [task_row(name, own) for name in TASKS if (own := [row for row in results if row["task"] == name])]
    header = "Task", "Steps", "90% interval held", "The head's held", "Loss", "Loss over the head's"
    write_table("forecasts.md", "tasks", header, rows)
    names = {"forecaster": "`policy.quantiles`", "head": "With `calibrated=False`", "total": "`actor.forecast`"}
    if results := sorted(read_results("forecasts-haul"), key=lambda row: row["seed"]):
        rows = [(name, cell([row[key] for row in results], ".1%")) for key, name in names.items()]
        write_table("forecasts.md", "haul", ("Quantiles", "Error"), rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The head's quantiles are measured in spite of their caveats.
    match sys.argv[1:]:
        case ["tasks"]:
            measure_missing("forecasts", ("task", "seed"), itertools.product(TASKS, SEEDS), task)
        case ["haul"]:
            measure_missing("forecasts-haul", ("seed",), itertools.product(SEEDS), haul)
    write_tables()
