"""Large, mixed and remembered actions in five minutes. It skips what it has results for.

taskset -c CORE python -m benchmarks.learning.actions [SEEDS]
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.action_tasks import TASKS


def trained(task, seed, folder):
    fractile.train(TASKS[task].make, seed=int(seed), out=folder, minutes=5, progress=False, **TASKS[task].settings)


def measured(task, seed):
    """The time is from launch, with nothing compiled."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", __spec__.name, task, str(seed), folder], check=True)
        seconds = round(time.perf_counter() - began)
        return {"score": round(TASKS[task].score(fractile.load(folder)), 2), "seconds": seconds}


def row_of(name, task):
    rows = sorted((row for row in read_results("actions") if row["task"] == name), key=lambda row: row["seed"])
    scores, seconds = (", ".join(f"{row[key]:g}" for row in rows) for key in ("score", "seconds"))
    return name, task.reference(), f"**{statistics.median(row['score'] for row in rows):g}** ({scores})", seconds


if __name__ == "__main__" and sys.argv[2:]:
    trained(*sys.argv[1:])
elif __name__ == "__main__":
    cells = itertools.product(range(int(sys.argv[1]) if sys.argv[1:] else 3), TASKS)
    measure_missing("actions", ("seed", "task"), cells, lambda seed, task: measured(task, seed))
    write_table(
        "parts.md", "actions", ("Task", "Reference", "Score", "Seconds"), itertools.starmap(row_of, TASKS.items())
    )
