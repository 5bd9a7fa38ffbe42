"""How near `episode_risk` comes to the exact optimum at its defaults, for docs/risk.md. About an hour on one core.

python benchmarks/episode_risk.py results.jsonl [--seeds 0 1 2 3 4] [--only Six]
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import fractile

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import exact_tasks as exact
import stock_keeping

STALL = exact.Rounds(stock_keeping.DAYS, stock_keeping.outcomes, stock_keeping.ROOM + 1, stock_keeping.ROOM + 1)
TASKS = exact.TUNED | {"Flower stall": (STALL, ("cvar:0.05",))} | exact.HELD_OUT


def measured(task, specs, seed):
    """One training, at the first objective, serves them all."""
    env, seen = (stock_keeping.Stall, lambda day, crates: ([crates], [day])) if task is STALL else (task, None)
    start = time.perf_counter()
    policy = fractile.train(env, episode_risk=exact.in_units(task, specs[0]), seed=seed, progress=False).policy
    seconds = time.perf_counter() - start
    return [(spec, *exact.achieved(task, policy, spec, seen)[:2], seconds) for spec in specs]


def table(rows):
    print("| Task | Objective | Blind | Optimum | Gained, by seed | Median | Worst prediction | Seconds |")
    print("|---|---|---|---|---|---|---|---|")
    for name, (task, specs) in TASKS.items():
        for spec in specs:
            if own := [row[3:] for row in sorted(rows) if row[0] == name and row[2] == spec]:
                values, predicted, seconds = np.array(own).T
                blind, best = exact.blind(task, spec), exact.optimum(task, spec)
                gained = 100 * (values - blind) / (best - blind)
                span = 1 if spec.startswith("reach") else np.ptp(exact.return_range(task))
                print(
                    f"| {name} | `{spec}` | {blind:.3f} | {best:.3f} | {', '.join(f'{x:.0f}' for x in gained)} | "
                    f"{np.median(gained):.0f}% | {np.abs(predicted - values).max() / span:.1%} | {seconds.max():.0f} |"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="Runs that this file holds already are not repeated.")
    parser.add_argument("--seeds", type=int, nargs="*", default=range(5))
    parser.add_argument("--only", default="", help="Train only the tasks whose names start so, and print no table.")
    args = parser.parse_args()
    args.results.touch()

    def rows():
        return [json.loads(line) for line in args.results.read_text().splitlines()]

    for seed in args.seeds:
        for name, (task, specs) in TASKS.items():
            for kind in ("cvar", "reach"):
                own = [spec for spec in specs if spec.startswith(kind)]
                if own and name.startswith(args.only) and [name, seed, own[0]] not in [row[:3] for row in rows()]:
                    lines = [json.dumps([name, seed, *row]) + "\n" for row in measured(task, own, seed)]
                    with args.results.open("a") as file:
                        file.writelines(lines)
    if not args.only:
        table(rows())


if __name__ == "__main__":
    main()
