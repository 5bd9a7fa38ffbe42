"""From a table to a policy and its estimate, against exact values, for docs/tables.md.

python benchmarks/tables.py coverage results.jsonl        # 20 fresh logs of each task, in about 20 minutes
python benchmarks/tables.py peer results.jsonl PYTHON     # beside d3rlpy, which PYTHON has. Keep the machine quiet
python benchmarks/tables.py import
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from logged_tasks import TASKS

import fractile

ROWS, LOGS, PEER_LOGS, LEVELS = 15_000, 20, 3, np.arange(0.05, 1, 0.1)
COMMAND = [sys.executable, "-m", "fractile"]


def whole_job(task, seed):
    """One log gives the policy and its estimate, at the defaults. A log with no noise must be flagged."""
    fractile.import_table(task.logs(ROWS, seed), "noisy-v0")
    fractile.import_table(task.logs(ROWS, seed, noise=0), "sure-v0")
    policy = fractile.train(dataset="noisy-v0", seed=seed, progress=False).policy
    (values, chances), estimate = task.returns_of(policy.act), fractile.estimate(policy, "noisy-v0")
    with warnings.catch_warnings(action="ignore"):
        flagged = bool(fractile.estimate(policy, "sure-v0").problems)
    gaps = np.abs(estimate.quantiles(LEVELS) - values[np.searchsorted(np.cumsum(chances), LEVELS)])
    figures = {"truth": values @ chances, "mean": estimate.mean, "interval": estimate.interval, "gap": gaps.mean()}
    return figures | {"flagged": flagged, "doubted": bool(estimate.problems)}


def timed_job(task, seed):
    task.logs(ROWS, seed).to_csv("log.csv", index=False)
    began = time.perf_counter()
    for words in (
        "import log.csv --dataset log-v0",
        f"train --dataset log-v0 --seed {seed} --out run",
        "estimate run --json",
    ):
        printed = subprocess.check_output(COMMAND + words.split(), stderr=subprocess.DEVNULL)
    seconds, (values, chances) = time.perf_counter() - began, task.returns_of(fractile.load("run").act)
    return {"truth": values @ chances, "mean": json.loads(printed)["mean"], "seconds": seconds}


def measure(results, name, job, seeds):
    """Runs that the file holds already are not repeated. Gives all of this name."""
    results.touch()

    def rows():
        return [row for row in map(json.loads, results.read_text().splitlines()) if row["name"] == name]

    for seed in range(seeds):
        for title in TASKS.keys() - {row["task"] for row in rows() if row["seed"] == seed}:
            with (
                tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"],
                contextlib.chdir(os.environ["MINARI_DATASETS_PATH"]),
            ):
                row = {"name": name, "task": title, "seed": seed} | job(title, seed)
            with results.open("a") as file:
                print(json.dumps(row), file=file)
    return pd.DataFrame(rows())


def span_of(task):
    """Of the logs' returns, from 0.1% to 99.9%. That is narrower than all that can happen."""
    values, chances = task.logged_returns()
    return np.ptp(values[np.searchsorted(np.cumsum(chances), [0.001, 0.999])])


def coverage(results):
    print("| Task | Logged | Learned: lowest, median | Error: median, worst | Quantiles | Held | Width | Flagged |")
    print("|---" * 8 + "|")
    rows = measure(results, "coverage", lambda title, seed: whole_job(TASKS[title], seed), LOGS)
    for title, task in TASKS.items():
        own = rows[rows["task"] == title]
        span, truth, (low, high) = span_of(task), own["truth"], np.array(own["interval"].tolist()).T
        errors, held = (own["mean"] - truth).abs() / span, (low <= truth) & (truth <= high)
        cells = [title, f"{np.dot(*task.logged_returns()):.5g}", f"{truth.min():.5g}, {truth.median():.5g}"]
        cells += [f"{errors.median():.1%}, {errors.max():.1%}", f"{own['gap'].median() / span:.1%}"]
        cells += [f"{held.sum()} of {len(own)}", f"{np.median(high - low) / span:.0%}"]
        print("|", " | ".join([*cells, f"{own['doubted'].sum()}, {own['flagged'].sum()}"]), "|")


def peer(results, python):
    def theirs(title, seed):
        script = Path(__file__).with_name("tables_d3rlpy.py")
        return json.loads(subprocess.check_output([python, script, title, str(ROWS), str(seed)]).splitlines()[-1])

    print("| Task | Library | True value, by log | Error, by log | Seconds |\n" + "|---" * 5 + "|")
    jobs = {"fractile": lambda title, seed: timed_job(TASKS[title], seed), "d3rlpy": theirs}
    for (title, name), own in pd.concat(measure(results, *job, PEER_LOGS) for job in jobs.items()).groupby(
        ["task", "name"]
    ):
        errors = (own["mean"] - own["truth"]).abs() / span_of(TASKS[title])
        cells = ", ".join(f"{x:.5g}" for x in own["truth"]), ", ".join(f"{x:.1%}" for x in errors)
        print(f"| {title} | {name} | {' | '.join(cells)} | {own['seconds'].median():.0f} |")


def importing():
    """The shop's log, with three further columns of decimals. The rows grow, since only the peak of memory is known."""
    block = TASKS["Shop"].logs(10_000, 0)
    for rows in (250_000, 1_000_000, 4_000_000):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for copy in range(rows // len(block)):
                more = dict(zip("abc", np.random.default_rng(copy).normal(size=(3, len(block))).round(4)))
                block.assign(episode=block["episode"] + 1_000 * copy, **more).to_csv(
                    "log.csv", index=False, mode="a", header=not copy
                )
            began, words = time.perf_counter(), ["import", "log.csv", "--dataset", "log-v0"]
            subprocess.check_output(COMMAND + words, env=os.environ | {"MINARI_DATASETS_PATH": folder})
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
            print(f"{rows:,} rows: {time.perf_counter() - began:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("coverage", "peer", "import"))
    parser.add_argument("paths", nargs="*", type=lambda path: Path(path).absolute())
    arguments = parser.parse_args()
    {"coverage": coverage, "peer": peer, "import": importing}[arguments.what](*arguments.paths)
