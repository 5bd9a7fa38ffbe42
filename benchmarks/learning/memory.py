"""Agents with memory at their defaults. It needs popgym, and skips what it has results for.

python -m benchmarks.learning.memory
"""

import time

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.memory_tasks import TASKS

SEEDS = range(3)


def score(task, seed):
    began = time.perf_counter()
    policy = fractile.train(TASKS[task][0], memory="gru", seed=seed, forecast_steps=0, progress=False).policy
    return {
        "seconds": round(time.perf_counter() - began),
        "score": round(fractile.evaluate(policy, TASKS[task][0]).mean, 3),
    }


def table_row(task, results):
    own = sorted((row for row in results if row["task"] == task), key=lambda row: row["seed"])
    scores = ", ".join(f"{row['score']:g}" for row in own)
    return task, TASKS[task][1], scores, max((row["seconds"] for row in own), default="")


if __name__ == "__main__":
    measure_missing("recall", ("task", "seed"), [(task, seed) for seed in SEEDS for task in TASKS], score)
    rows = [table_row(task, read_results("recall")) for task in TASKS]
    write_table("parts.md", "memory", ("Task", "To reach", "Scores", "Longest run, s"), rows)
