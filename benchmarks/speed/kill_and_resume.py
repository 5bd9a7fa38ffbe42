"""Kills a run at random instants, resumes it each time, and compares the end with a run that never stopped.

    python -m benchmarks.speed.kill_and_resume [--kills 50] [--seed 0] [ENV ...]

Every life is a new process that runs the same `fractile train` command, and ends by SIGKILL. A tenth of the kills
fall in start-up, four tenths are aimed at a checkpoint's write, and the rest fall anywhere.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from safetensors.numpy import load_file

COMMON = "--agent qrdqn --prioritized --n-step 3 --hidden 32 --quantiles 8 --batch-size 16 --replay-capacity 4096"
COMMON += " --warmup-steps 500 --eval-episodes 2 --eval-max-steps 200"
RUNS = {
    "CartPole-v1": "--steps 24000 --envs 8 --steps-per-update 16",
    "MinAtar/Breakout-v0": "--steps 32000 --envs 16 --steps-per-update 32 --filters 4",
}
PERIODS = "--log-period-steps 150 --checkpoint-period-steps 200 --eval-period-steps 3000"
POLL_SECONDS = 0.002


def train(env, folder, messages):
    from fractile.cli.main import main

    with messages.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.exit(main(["train", env, "--out", str(folder), *f"{COMMON} {RUNS[env]} {PERIODS}".split()]))


def manifest(folder):
    path = folder / "checkpoint.json"
    return json.loads(path.read_text()) if path.exists() else {"folder": None, "standing": {"step": 0}}


def saved_step(folder):
    return manifest(folder)["standing"]["step"]


def is_writing_a_checkpoint(folder):
    """From the new checkpoint's first file until the old one is gone."""
    return bool({path.name for path in folder.glob("checkpoints/*")} - {manifest(folder)["folder"]})


def arrays(folder):
    files = (folder / "checkpoints" / manifest(folder)["folder"]).glob("*.safetensors")
    return {(file.stem, name): array.tobytes() for file in files for name, array in load_file(file).items()}


def log(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]


def check(env, kills, generator, root, context):
    whole, killed, messages = root / "whole", root / "killed", root / "messages.txt"

    def started(folder):
        process = context.Process(target=train, args=(env, folder, messages))
        process.start()
        return process

    def wait_until(condition, process, seconds):
        while not condition():
            if not process.is_alive():
                sys.exit(f"The run ended by itself, with status {process.exitcode}:\n{messages.read_text()[-2000:]}")
            time.sleep(seconds)

    def finish(folder):
        (process := started(folder)).join()
        if process.exitcode:
            sys.exit(messages.read_text()[-2000:])

    finish(whole)
    found, startup_seconds = Counter(), 1.0
    for step in sorted(generator.uniform(0, 0.7 * saved_step(whole)) for _ in range(kills)):
        step, began, draw = max(step, saved_step(killed)), time.monotonic(), generator.random()
        process = started(killed)
        if draw < 0.1:
            time.sleep(generator.uniform(0, startup_seconds))
        else:
            wait_until(lambda: saved_step(killed) > step, process, 5 * POLL_SECONDS)  # noqa: B023
            startup_seconds = time.monotonic() - began
            if draw < 0.5:
                wait_until(lambda: is_writing_a_checkpoint(killed), process, POLL_SECONDS)
            time.sleep(generator.uniform(0, 0.004 if draw < 0.5 else 0.02))
        process.kill()
        process.join()
        found["kills"] += process.exitcode == -9
        found["in_start_up"] += draw < 0.1
        found["in_a_checkpoint"] += is_writing_a_checkpoint(killed) and draw >= 0.1
    finish(killed)
    same = {"same_arrays": arrays(killed) == arrays(whole), "same_log": log(killed) == log(whole)}
    print(json.dumps({"env": env, **found, "arrays": len(arrays(whole)), "rows": len(log(whole)), **same}), flush=True)
    return all(same.values()) and found["kills"] == kills


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="*", metavar="ENV", default=list(RUNS), help=" or ".join(RUNS))
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # The lives share what is imported and what is compiled, and nothing else.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/compiled"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["fractile.training.train"])
        generator = random.Random(arguments.seed)
        passed = [
            check(env, arguments.kills, generator, Path(tempfile.mkdtemp(dir=scratch)), context)
            for env in arguments.envs
        ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
