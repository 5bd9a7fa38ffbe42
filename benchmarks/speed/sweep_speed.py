"""What one core makes of MinAtar seeds, one at a time and as a vectorised program.

taskset -c 0 python -m benchmarks.speed.sweep_speed [SEEDS ...]

It counts CPU time, which other work on the machine changes little, over the last two thirds of short runs with the
default recipe. Compilation is over by then.
"""

import contextlib
import sys
import time

from fractile.sweeps.vectorized import train_together
from fractile.training.launch import launch
from fractile.training.progress import Progress
from fractile.training.request import Request

STEPS = 40_000
SETTINGS = {"steps": STEPS, "eval_episodes": 0, "log_period_steps": 0, "eval_period_steps": 0}
SETTINGS |= {"checkpoint_period_steps": 0}


class Stopwatch(Progress):
    def __init__(self):
        self.marks = []

    def update(self, step, steps, score):
        if STEPS / 3 <= step < STEPS:
            self.marks.append((step, time.process_time()))


def steps_per_cpu_second(seeds):
    watches = {str(seed): Stopwatch() for seed in range(seeds)}
    with contextlib.ExitStack() as stack:
        requests = {seed: Request.of("MinAtar/Breakout-v0", "qrdqn", SETTINGS | {"seed": seed}) for seed in watches}
        trainers = {seed: launch(request, Progress(), stack) for seed, request in requests.items()}
        if seeds == 1:
            trainers["0"].train(None, watches["0"])
        elif errors := train_together(trainers, watches):
            raise ExceptionGroup("Seeds failed.", list(errors.values()))
    (first, began), *_, (last, ended) = watches["0"].marks
    return seeds * (last - first) / (ended - began)


if __name__ == "__main__":
    print("| Seeds in the program | Steps per CPU-second, over all seeds |\n|---|---|")
    for seeds in map(int, sys.argv[1:] or (1, 4)):
        print(f"| {seeds} | {steps_per_cpu_second(seeds):,.0f} |", flush=True)
