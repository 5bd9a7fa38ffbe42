"""From a table to a policy and its estimate, against exact values.

python -m benchmarks.learning.tables coverage      # 10 fresh logs of each task, in 20 minutes
python -m benchmarks.learning.tables import

It skips the runs that it has results for.
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.logged_tasks import TASKS

ROWS, LOGS, LEVELS = 15_000, 10, np.arange(0.05, 1, 0.1)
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


def measured(title, seed):
    """Each job has a folder of its own."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["MINARI_DATASETS_PATH"] = folder
        return whole_job(TASKS[title], seed)


def span_of(task):
    """Of the logs' returns, from 0.1% to 99.9%. That is narrower than all that can happen."""
    values, chances = task.logged_returns()
    return np.ptp(values[np.searchsorted(np.cumsum(chances), [0.001, 0.999])])


def coverage():
    measure_missing("tables", ("task", "seed"), [(title, seed) for seed in range(LOGS) for title in TASKS], measured)
    rows, table = pd.DataFrame(read_results("tables")).sort_values("seed"), []
    for title, task in TASKS.items():
        own = rows[rows["task"] == title]
        span, truth, (low, high) = span_of(task), own["truth"], np.array(own["interval"].tolist()).T
        errors, held = (own["mean"] - truth).abs() / span, (low <= truth) & (truth <= high)
        cells = [title, f"{np.dot(*task.logged_returns()):.5g}", f"{truth.min():.5g}, {truth.median():.5g}"]
        cells += [f"{errors.median():.1%}, {errors.max():.1%}", f"{own['gap'].median() / span:.1%}"]
        table.append(
            [
                *cells,
                held.sum(),
                f"{np.median(high - low) / span:.0%}",
                f"{own['doubted'].sum()}, {own['flagged'].sum()}",
            ]
        )
    header = "Task", "Logged", "Learned: worst, median", "Error: median, worst", "Quantiles", "Held", "Width", "Flagged"
    write_table("logs.md", "tables", header, table)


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
    {"coverage": coverage, "import": importing}[sys.argv[1]]()
