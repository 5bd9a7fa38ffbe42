"""What each option costs, and what each fast form gains. Keep the machine quiet.

    python -m benchmarks.speed.options [options] [plain]

Variants take turns in short slices, so that a machine's changing speed affects all alike.
"""

import contextlib
import statistics
import sys
import time
from unittest import mock

import jax.numpy as jnp
import optax

from benchmarks.pages import read_results, record_result, write_table
from fractile.bench.workloads import workload_settings
from fractile.config.building import learners
from fractile.envs.minatar import MinAtar
from fractile.kernels import convolution, cosine, pair_sums, products
from fractile.kernels.modulation import plain_modulated
from fractile.networks import implicit_heads, readout
from fractile.training import launch as launching
from fractile.training.launch import launch
from fractile.training.loops import compiled_functions
from fractile.training.progress import Progress
from fractile.training.request import Request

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
UNSHARED, NO_OVERLAP = {"shared_levels": False}, {"overlap": False}
OPTIONS = {
    "minatar-qr": {
        "Priorities": {"prioritized": True},
        "3-step returns": {"n_step": 3},
        "Action masks": {"env": MaskedBreakout},
        "KSMe with Munchausen": {"representation": "ksme", "munchausen": True},
        "An episode's risk": {"episode_risk": "cvar:0.1"},
        "A passive twin": {"passive_agent": "qrdqn"},
        "A replay ten times larger, and full": {"replay_capacity": 200_000, "warmup_steps": 200_000},
        "Late in a run, after 200,000 steps": {"skipped_steps": 200_000},
        **BFLOAT16,
    },
    "minatar-iqn": {"Levels drawn for each transition": UNSHARED, **BFLOAT16},
    "pong-iqn": BFLOAT16,
    "cartpole-qr": {"An episode's risk": {"episode_risk": "cvar:0.1"}},
}


def plainly(owner, name, plain_form):
    return {"patch": mock.patch.object(owner, name, plain_form)}


PLAIN_FORMS = {
    "minatar-qr": {
        "The quantile loss over all pairs at once": plainly(pair_sums, "_by_loop", pair_sums.plain_pair_sums),
        "XLA's own convolution and its gradient": plainly(convolution, "_convolve_on_cpu", convolution.plain_convolve),
        "XLA's own gradient of a product": plainly(products, "_product", products.plain_product),
        "XLA's default options": plainly(launching, "compiler_options", lambda *_: ({}, {})),
    },
    "cartpole-iqn": {
        "No `overlap`: play waits for each update": NO_OVERLAP,
        "Levels for each transition": UNSHARED,
        "The same, with XLA's own cosine": UNSHARED | plainly(implicit_heads, "cos_pi", cosine.plain_cos_pi),
    },
    "pong-qr": {"Optax's Adam": plainly(learners, "scale_by_adam", lambda epsilon: optax.scale_by_adam(eps=epsilon))},
    "minatar-fqf": {
        "XLA's own gradient of features times embedding": plainly(readout, "modulated", plain_modulated),
    },
    "cartpole-qr": {
        "No `overlap`: play waits for each update": NO_OVERLAP,
    },
}
TABLES = {"options": OPTIONS, "plain": PLAIN_FORMS}


def running_loop(workload, changes, stack):
    settings = workload_settings(workload) | changes
    env, agent, skipped = settings.pop("env"), settings.pop("agent"), settings.pop("skipped_steps", 0)
    compiled_functions._known.cache_clear()  # A patch changes no setting, so the last run's code would serve again.
    with settings.pop("patch", contextlib.nullcontext()):
        loop = launch(Request.of(env, agent, settings), Progress(), stack).loop
        loop.advance(settings["warmup_steps"] + skipped + 8)
    return loop


def seconds_for(loop, steps):
    first, began = loop.steps, time.perf_counter()
    loop.advance(first + steps)
    made = loop.steps - first  # Reading the count waits for the updates.
    return (time.perf_counter() - began) * steps / made


def time_ratios(workload, variants):
    with contextlib.ExitStack() as stack:
        loops = [running_loop(workload, changes, stack) for changes in ({}, *variants.values())]
        steps = 4 * max(1, round(2 * SLICE_SECONDS / seconds_for(loops[0], 8)))
        rounds = [[seconds_for(loop, steps) for loop in loops] for _ in range(ROUNDS)]
    for index, option in enumerate(variants, start=1):
        yield option, round(statistics.median(seconds[index] / seconds[0] for seconds in rounds), 3)


if __name__ == "__main__":
    for table in sys.argv[1:] or TABLES:
        for workload, variants in TABLES[table].items():
            for option, ratio in time_ratios(workload, variants):
                record_result(table, ["workload", "option"], {"workload": workload, "option": option, "time": ratio})
        rows = [(f"`{row['workload']}`", row["option"], f"{row['time']:.2f}") for row in read_results(table)]
        write_table("speed.md", table, ("Workload", "Change", "Time per step, as a multiple"), rows)
