"""The default recipe on outside tasks, beside Stable-Baselines3's PPO and sbx's SAC or DQN, for the same time.

    taskset -c 0 python -m benchmarks.learning.suite [TASK...] [--peers PYTHON] [--set-aside] [--seeds N]

It needs the packages of tasks/suite.txt, and the peers' Python those of peers/suite_peers.txt. It skips the runs that
it has results for, prints every seed and the interquartile means, and rewrites its tables.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from functools import partial

from scipy.stats import trim_mean

from benchmarks.pages import ROOT, measure_missing, read_results, write_table
from benchmarks.tasks.suite import SET_ASIDE, SUITE

MINUTES = 4
LIBRARIES = {"fractile": "fractile", "stable_baselines3": "PPO", "sbx": "SAC or DQN"}


def measured(peers_python, library, task, seed):
    python = sys.executable if library == "fractile" else peers_python
    command = [python, "-m", "benchmarks.peers.suite_racer", library, task, str(seed), str(MINUTES)]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=cold, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def scores_of(results, library, task):
    rows = [row for row in results if (row["library"], row["task"]) == (library, task)]
    return [row["score"] for row in sorted(rows, key=lambda row: row["seed"])]


def cell(scores):
    listed = ", ".join(f"{score:,g}" for score in scores)
    return f"**{statistics.median(scores):,g}** ({listed})" if scores[1:] else listed


def interquartile_mean(results, library, tasks):
    """Of all runs' normalised scores (Agarwal et al. 2021). Empty until every task has a result."""
    scores = {name: scores_of(results, library, name) for name in tasks}
    normalised = [
        (own - task.random) / (task.aim - task.random) for name, task in tasks.items() for own in scores[name]
    ]
    return f"{trim_mean(normalised, 0.25):.2f}" if all(scores.values()) else ""


def write_tables():
    results, header = read_results("suite"), ["Task", "Mark", *LIBRARIES.values()]
    for table, tasks in (("suite", SUITE), ("set-aside", SET_ASIDE)):
        rows = [
            [name, f"{task.mark:,g}", *(cell(scores_of(results, library, name)) for library in LIBRARIES)]
            for name, task in tasks.items()
        ]
        rows.append(["Interquartile mean", "", *(interquartile_mean(results, own, tasks) for own in LIBRARIES)])
        write_table("scores.md", table, header, rows)
        print("\n".join(" | ".join(row).replace("*", "") for row in (header, *rows)), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"By default all of: {'; '.join(SUITE)}.")
    parser.add_argument("--peers", metavar="PYTHON", help="The peers' Python. Without it they are not run.")
    parser.add_argument("--set-aside", action="store_true", help="The tasks that had no part in tuning.")
    parser.add_argument("--seeds", type=int, default=3, help="Of fractile. A peer has one.")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(SUITE | SET_ASIDE):
        parser.error(f"There is no task {unknown.pop()}.")
    tasks = arguments.tasks or list(SET_ASIDE if arguments.set_aside else SUITE)
    cells = [("fractile", task, seed) for seed in range(arguments.seeds) for task in tasks]
    cells += [(library, task, 0) for library in list(LIBRARIES)[1:] for task in tasks if arguments.peers]
    measure_missing("suite", ("library", "task", "seed"), cells, partial(measured, arguments.peers))
    write_tables()
