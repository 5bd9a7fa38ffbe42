"""What the recipes learn, and how soon. Each run is `fractile train` in a new process, with no compilation cache.

    python benchmarks/learning.py GROUP... [--again]

It skips the runs that it has results for, resumes one that was cut short, and rewrites the tables of docs/results.md.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import gymnasium
from held_out import HELD_OUT
from pages import ROOT, read_results, record_result, write_table

import fractile
from fractile.presets.agents import PRESETS


class Task(NamedTuple):
    env: object  # An id, or a function that makes the environment.
    mark: float | None
    seeds: int = 1
    episodes: int = 100
    flags: str = ""


def scaled_cartpole(observations=1, rewards=1):
    def make():
        env = gymnasium.make("CartPole-v1")
        space = gymnasium.spaces.Box(-float("inf"), float("inf"), (4,))
        env = gymnasium.wrappers.TransformObservation(env, lambda obs: obs * observations, space)
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * rewards)

    return Task(make, 475 * rewards)


ALL_PARTS = "--agent fqf --munchausen --representation ksme --prioritized --dueling --n-step 3 --risk cvar:0.5"
MINATAR = {"Asterix": 55, "Breakout": 27, "Freeway": 61, "Seaquest": 20, "SpaceInvaders": 93}
GROUPS = {
    "presets": {name: Task("CartPole-v1", 475, flags=f"--agent {name}") for name in PRESETS},
    "short": {
        "MinAtar Breakout, `--steps 2000000`": Task("MinAtar/Breakout-v0", 15, flags="--steps 2000000"),
        f"Taxi, `{ALL_PARTS}`": Task("Taxi-v4", 7, episodes=1_000, flags=f"{ALL_PARTS} --steps 100000"),
    },
    "precision": {
        name: Task("MinAtar/Breakout-v0", None, 3, flags=f"--steps 500000 --precision {name}")
        for name in ("float32", "bfloat16")
    },
    "classic": {
        "CartPole-v1": Task("CartPole-v1", 475, 10),
        "Acrobot-v1": Task("Acrobot-v1", -80, 5),
        "MountainCar-v0": Task("MountainCar-v0", -110, 5),
        "LunarLander-v3": Task("LunarLander-v3", 200, 5),
        "Taxi-v4": Task("Taxi-v4", 7.5, 5, 1_000),
        "FrozenLake-v1": Task("FrozenLake-v1", 0.7, 5, 1_000),
    },
    "unseen": {name: Task(env, mark, episodes=episodes) for name, (env, mark, episodes) in HELD_OUT.items()},
    "units": {
        "Observations times 1,000": scaled_cartpole(observations=1_000),
        "Rewards times 0.001": scaled_cartpole(rewards=0.001),
        "Rewards times 1,000": scaled_cartpole(rewards=1_000),
    },
    "minatar": {game: Task(f"MinAtar/{game}-v0", mark, 3) for game, mark in MINATAR.items()},
    "pong": {"ALE/Pong-v5": Task("ALE/Pong-v5", 15, episodes=10)},
}


def measured(group, name, seed, again):
    task = GROUPS[group][name]
    out = ROOT / "runs" / "learning" / f"{group}-{list(GROUPS[group]).index(name)}-{seed}"
    if again:
        shutil.rmtree(out, ignore_errors=True)
    resumed, began = out.exists(), time.perf_counter()
    command = ["-m", "fractile", "train", task.env, "--seed", seed, "--out", out, *task.flags.split()]
    if callable(task.env):
        call = f"fractile.train(learning.GROUPS[{group!r}][{name!r}].env, seed={seed}, out={str(out)!r})"
        command = ["-c", f"import fractile, learning; {call}"]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": str(ROOT / "benchmarks")}
    subprocess.run([sys.executable, *map(str, command)], env=cold, check=True, stdout=subprocess.DEVNULL)
    seconds = None if resumed else round(time.perf_counter() - began)
    policy = fractile.load(out)
    score = fractile.evaluate(policy, task.env, task.episodes).mean
    return {"score": float(f"{score:.4g}"), "steps": policy._step, "seconds": seconds}


def table_row(name, task, results):
    scores = [row["score"] for row in sorted(results, key=lambda row: row["seed"])]
    timed = [row["seconds"] for row in results if row["seconds"]]
    listed = f" ({', '.join(f'{score:g}' for score in scores)})" if len(scores) > 1 else ""
    seconds = f"{statistics.median(timed):.0f}" if timed else ""
    mark = "" if task.mark is None else f"{task.mark:g}"
    return name, mark, f"**{statistics.median(scores):g}**{listed}", f"{results[0]['steps']:,}", seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"Any of: {', '.join(GROUPS)}.")
    parser.add_argument("--again", action="store_true", help="Run them anew, as after a change to a recipe.")
    arguments, key = parser.parse_args(), ("group", "task", "seed")
    done = set() if arguments.again else {tuple(row[name] for name in key) for row in read_results("learning")}
    cells = [
        (group, name, seed)
        for group in arguments.groups
        for name, task in GROUPS[group].items()
        for seed in range(task.seeds)
    ]
    for cell in sorted(cells, key=lambda cell: cell[2]):
        if cell not in done:
            record_result("learning", key, dict(zip(key, cell)) | measured(*cell, arguments.again))
    for group, tasks in GROUPS.items():
        own = {
            name: [row for row in read_results("learning") if (row["group"], row["task"]) == (group, name)]
            for name in tasks
        }
        rows = [table_row(name, tasks[name], results) for name, results in own.items() if results]
        write_table("results.md", group, ("Task", "Pass mark", "Score", "Steps", "Seconds"), rows)
