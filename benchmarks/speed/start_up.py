"""Seconds from the launch of a tiny Python program to its end, beside sb3-contrib.

    taskset -c 0 python -m benchmarks.speed.start_up TORCH [PYTHON...]

TORCH is a Python that has peers/peers.txt. Each further PYTHON has fractile with another release of JAX.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.pages import write_results, write_table

STEPS, LAUNCHES = 128, 3
TASKS = {"CartPole-v1": "QRDQN", "Pendulum-v1": "TQC"}


def seconds(python, program, cache):
    began = time.perf_counter()
    subprocess.run([python, "-c", program], env=os.environ | {"XDG_CACHE_HOME": cache}, check=True)
    return time.perf_counter() - began


def measured(task, peer, python):
    """The three take turns, so that a machine's changing speed affects all alike."""
    ours = f"import fractile; fractile.train({task!r}, steps={STEPS}, progress=False)"
    theirs = f"import sb3_contrib; sb3_contrib.{TASKS[task]}('MlpPolicy', {task!r}).learn({STEPS})"
    rounds = []
    for _ in range(LAUNCHES):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([seconds(*launch, cache) for launch in ((peer, theirs), (python, ours), (python, ours))])
    version = subprocess.check_output([python, "-c", "import jax; print(jax.__version__)"], text=True).strip()
    medians = (round(statistics.median(own), 1) for own in zip(*rounds))
    return {"task": task, "jax": version} | dict(zip(("peer", "first", "again"), medians))


if __name__ == "__main__":
    peer, *others = sys.argv[1:]
    results = [measured(task, peer, python) for task in TASKS for python in (sys.executable, *others)]
    write_results("start-up", results)
    rows = [(f"`{row['task']}`", row["jax"], row["first"], row["again"], row["peer"]) for row in results]
    write_table("speed.md", "start-up", ("Task", "JAX", "First launch", "Again", "sb3-contrib"), rows)
