"""What the recipes learn, and how soon. Each run is `fractile train` in a new process, with no compilation cache.

    python -m benchmarks.learning.recipes GROUP... [--again]

It skips the runs that it has results for, resumes one that was cut short, and rewrites its tables.
Start it once for each core, under `taskset`.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

import fractile
from benchmarks.pages import (
    ROOT,
    late_training_return,
    measure_missing,
    read_results,
    write_results,
    write_table,
)
from benchmarks.tasks.held_out import HELD_OUT


class Task(NamedTuple):
    env: object  # An id, or a function that makes the environment.
    mark: float | None
    seeds: int = 1
    episodes: int = 100
    flags: str = ""
    published: float | None = None  # A training return, model-read from Obando-Ceron and Castro (2021).


def cartpole_class():
    return gymnasium.wrappers.TimeLimit(CartPoleEnv(), 500)


def scaled_cartpole(observations=1, rewards=1):
    def make():
        env = gymnasium.make("CartPole-v1")
        space = gymnasium.spaces.Box(-float("inf"), float("inf"), (4,))
        env = gymnasium.wrappers.TransformObservation(env, lambda obs: obs * observations, space)
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * rewards)

    return Task(make, 475 * rewards)


# pgx's Seaquest is another game than the published one.
MINATAR = {"Asterix": 55, "Breakout": 13.4, "Freeway": 61, "Seaquest": None, "SpaceInvaders": 93}
GROUPS = {
    "classic": {
        "CartPole, as a class": Task(cartpole_class, 475, 5),
        "Acrobot-v1": Task("Acrobot-v1", -80, 3),
        "MountainCar-v0": Task("MountainCar-v0", -110, 3),
        "Taxi-v4": Task("Taxi-v4", 7.5, 3, 1_000),
        "FrozenLake-v1": Task("FrozenLake-v1", 0.7, 3, 1_000),
        "Pendulum-v1": Task("Pendulum-v1", -175, 3),
    },
    "unseen": {name: Task(env, mark, episodes=episodes) for name, (env, mark, episodes) in HELD_OUT.items()},
    "units": {
        "Observations times 1,000": scaled_cartpole(observations=1_000),
        "Rewards times 0.001": scaled_cartpole(rewards=0.001),
        "Rewards times 1,000": scaled_cartpole(rewards=1_000),
    },
    "minatar": {
        game: Task(f"MinAtar/{game}-v0", None, 3, flags="--minutes 4", published=published)
        for game, published in MINATAR.items()
    },
    "atari": {
        game: Task(f"ALE/{game}-v5", mark, seeds, 20, "--minutes 25")
        for game, mark, seeds in (("Pong", 15, 2), ("Boxing", 66.6, 1), ("Freeway", 30, 1))
    },
    "published": {
        f"`{agent}`": Task("MinAtar/Asterix-v0", None, flags=f"--agent {agent} --recipe published", published=published)
        for agent, published in (("qrdqn", 44), ("iqn", 34), ("m-iqn", 32))
    },
}


def folder(group, name, seed):
    return ROOT / "runs" / "learning" / f"{group}-{list(GROUPS[group]).index(name)}-{seed}"


def measured(group, name, seed):
    task, out = GROUPS[group][name], folder(group, name, seed)
    resumed, began = out.exists(), time.perf_counter()
    command = ["-m", "fractile", "train", task.env, "--seed", seed, "--out", out, *task.flags.split()]
    command += [] if "--minutes" in command else ["--forecast-steps", 0]  # A budget of time includes the forecasts.
    if callable(task.env):
        call = (
            f"fractile.train(recipes.GROUPS[{group!r}][{name!r}].env, seed={seed}, out={str(out)!r}, forecast_steps=0)"
        )
        command = ["-c", f"import fractile; from benchmarks.learning import recipes; {call}"]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, *map(str, command)], env=cold, check=True, stdout=subprocess.DEVNULL)
    seconds = None if resumed else round(time.perf_counter() - began)
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    returns = {"score": fractile.evaluate(fractile.load(out), task.env, task.episodes).mean}
    if task.mark is None:  # It stands beside a paper's curve.
        returns["training"] = late_training_return(rows)
    return {name: float(f"{value:.4g}") for name, value in returns.items()} | {
        "steps": rows[-1]["step"],
        "seconds": seconds,
    }


def cell_of_scores(results, average):
    scores = [row["score"] for row in sorted(results, key=lambda row: row["seed"])]
    listed = f" ({', '.join(f'{score:g}' for score in scores)})" if len(scores) > 1 else ""
    return f"**{float(f'{average(scores):.4g}'):g}**{listed}"


def cell_of_steps(results):
    return f"{statistics.median_low(row['steps'] for row in results):,}"


def beside_the_mark(task, results):
    timed = [row["seconds"] for row in results if row["seconds"]]
    return {
        "Pass mark": f"{task.mark:g}",
        "Score": cell_of_scores(results, statistics.median),
        "Steps": cell_of_steps(results),
        "Seconds": f"{statistics.median(timed):,.0f}" if timed else "",
    }


def beside_the_paper(task, results):
    """The published scores are means, so these are too."""
    return {
        "Score": cell_of_scores(results, statistics.mean),
        "Steps": cell_of_steps(results),
        "Training return": f"{statistics.mean(row['training'] for row in results):.1f}",
        "Published": task.published or "",
    }


LAYOUTS = {"minatar": ("Task", beside_the_paper), "published": ("Agent", beside_the_paper)}


def write_tables():
    results = read_results("learning")
    for group, tasks in GROUPS.items():
        subject, cells = LAYOUTS.get(group, ("Task", beside_the_mark))
        own = {name: [row for row in results if (row["group"], row["task"]) == (group, name)] for name in tasks}
        if rows := [{subject: name} | cells(tasks[name], found) for name, found in own.items() if found]:
            write_table("scores.md", group, list(rows[0]), [row.values() for row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"Any of: {', '.join(GROUPS)}.")
    parser.add_argument("--again", action="store_true", help="Run them anew, as after a change to a recipe.")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"There is no group {unknown.pop()}. The groups are {', '.join(GROUPS)}.")
    cells = [
        (group, name, seed)
        for group in arguments.groups
        for name, task in GROUPS[group].items()
        for seed in range(task.seeds)
    ]
    if arguments.again:
        write_results("learning", [row for row in read_results("learning") if row["group"] not in arguments.groups])
        for cell in cells:
            shutil.rmtree(folder(*cell), ignore_errors=True)
    measure_missing("learning", ("group", "task", "seed"), sorted(cells, key=lambda cell: cell[2]), measured)
    write_tables()
