"""`fractile train CartPole-v1` and sb3-contrib's tuned QR-DQN, timed in turn from launch. Keep the machine quiet.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers/peers.txt
python -m benchmarks.peers.race PEERS/bin/python
"""

import argparse
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.learning import learning
from benchmarks.pages import read_results, record_result, write_table

SEEDS = (0, 1, 2)


def peer_result(python, seed):
    began = time.time()
    output = subprocess.check_output([python, Path(__file__).with_name("zoo_cartpole.py"), str(seed)])
    ended, score = map(float, output.split())
    return {"score": round(score, 1), "seconds": round(ended - began)}


def own_result(seed):
    cell = "classic", "CartPole-v1", seed
    shutil.rmtree(learning.folder(*cell), ignore_errors=True)
    result = learning.measured(*cell)
    return {name: result[name] for name in ("score", "seconds")}


def table_row(library):
    results = sorted((row for row in read_results("race") if row["library"] == library), key=lambda row: row["seed"])
    scores, seconds = (", ".join(f"{row[name]:g}" for row in results) for name in ("score", "seconds"))
    return library, scores, f"**{statistics.median(row['seconds'] for row in results):g}** ({seconds})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="The Python that has sb3-contrib.")
    python, key = parser.parse_args().python, ("library", "seed")
    for seed in SEEDS:
        record_result("race", key, {"library": "sb3-contrib", "seed": seed} | peer_result(python, seed))
        record_result("race", key, {"library": "fractile", "seed": seed} | own_result(seed))
    write_table("results.md", "race", ("Library", "Scores", "Seconds"), map(table_row, ("sb3-contrib", "fractile")))
