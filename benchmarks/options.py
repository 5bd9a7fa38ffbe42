"""What each option costs. Variants take turns in short slices, so that a machine's changing speed affects all alike.

python benchmarks/options.py
"""

import contextlib
import statistics
import time

import jax.numpy as jnp
from pages import read_results, record_result, write_table

from fractile.bench.workloads import workload_settings
from fractile.envs.minatar import MinAtar
from fractile.runs.launch import Request, launch
from fractile.runs.progress import Progress

ROUNDS, SLICE_SECONDS = 40, 0.05


class MaskedBreakout(MinAtar):
    """The same game, with a mask that depends on the state and so cannot be compiled away."""

    def __init__(self):
        super().__init__("MinAtar/Breakout-v1")

    def reset(self, key):
        return self._masked(*super().reset(key))

    def step(self, state, action, key):
        return self._masked(*super().step(state, action, key))

    def _masked(self, state, result):
        return state, result._replace(mask=jnp.array([True, ~result.obs[9, 0, 0], ~result.obs[9, 9, 0]]))


BFLOAT16 = {"bfloat16 products": {"precision": "bfloat16"}}
VARIANTS = {
    "minatar-qr": {
        "Priorities": {"prioritized": True},
        "3-step returns": {"n_step": 3},
        "Action masks": {"env": MaskedBreakout},
        "KSMe with Munchausen": {"representation": "ksme", "munchausen": True},
        "A passive twin": {"passive_agent": "qrdqn"},
        "A replay ten times larger, and full": {"replay_capacity": 200_000, "warmup_steps": 200_000},
        "Late in a run, after 200,000 steps": {"skipped_steps": 200_000},
        **BFLOAT16,
    },
    "minatar-iqn": {"Levels drawn for each transition": {"shared_levels": False}, **BFLOAT16},
    "pong-iqn": BFLOAT16,
}


def running_loop(workload, changes, stack):
    settings = workload_settings(workload) | changes
    env, agent, skipped = settings.pop("env"), settings.pop("agent"), settings.pop("skipped_steps", 0)
    loop = launch(Request.of(env, agent, settings), Progress(), stack).loop
    loop.advance(settings["warmup_steps"] + skipped + 8)
    return loop


def seconds_for(loop, steps):
    first, began = loop.steps, time.perf_counter()
    loop.advance(first + steps)
    made = loop.steps - first  # Reading the count waits for the updates.
    return (time.perf_counter() - began) * steps / made


if __name__ == "__main__":
    for workload, variants in VARIANTS.items():
        with contextlib.ExitStack() as stack:
            loops = [running_loop(workload, changes, stack) for changes in ({}, *variants.values())]
            steps = 4 * max(1, round(2 * SLICE_SECONDS / seconds_for(loops[0], 8)))
            rounds = [[seconds_for(loop, steps) for loop in loops] for _ in range(ROUNDS)]
        for index, option in enumerate(variants, start=1):
            ratio = statistics.median(seconds[index] / seconds[0] for seconds in rounds)
            record_result(
                "options", ["workload", "option"], {"workload": workload, "option": option, "time": round(ratio, 3)}
            )
    rows = [(f"`{row['workload']}`", row["option"], f"{row['time']:.2f}") for row in read_results("options")]
    write_table("speed.md", "options", ("Workload", "Change", "Time per step, as a multiple"), rows)
