"""What an Atari replay takes in memory, what saving and restoring it add, and whether a long run stays flat.

    python -m benchmarks.speed.replay_size [--slots 100000 1000000] [--scratch FOLDER]

Each measurement has a process of its own, on Linux. The run is a real one on Pong, but its replay is filled with
numbered frames, through the agent's own store, since playing a million steps takes long and the bytes are the same.
It needs 9 GB of memory and 8 GB of disk.
"""

import argparse
import contextlib
import json
import multiprocessing
import resource
import sys
import tempfile
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import fractile
from fractile.errors import FractileWarning
from fractile.timestep import VectorStep
from fractile.training.launch import launch
from fractile.training.progress import Progress
from fractile.training.request import Request

ENVS = 16
PONG = {"envs": ENVS, "frame_stack": 4, "frame_size": 84, "prioritized": True, "steps": 10**7, "warmup_steps": 0}
PONG |= {"batch_size": 32, "steps_per_update": 16, "torso": "nature", "hidden": [512], "quantiles": 32}
LONG_RUNS = {
    "ALE/Pong-v5": {"steps": 50_000, "replay_capacity": 10_000, "filters": [4, 4], "steps_per_update": 256},
    "CartPole-v1": {"steps": 1_000_000, "replay_capacity": 100_000, "steps_per_update": 256},
}
MOST_BYTES_A_SLOT, MOST_EXTRA_GB, MOST_GROWTH_GB = 7_500, 1.5, 0.05


def resident():
    return psutil.Process().memory_info().rss / 1e9


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def launched(folder, slots, stack):
    return launch(Request.of("ALE/Pong-v5", "qrdqn", PONG | {"replay_capacity": slots}, out=folder), Progress(), stack)


def checksum(trainer):
    """Of the frames, but for the first rows, where a resumed run stores the first frames of its new games."""
    return zlib.crc32(np.asarray(trainer.loop.state.replays["active"].columns["obs.0"])[20 * ENVS :])


def filled(agent, state, vector_steps):
    def store(index, state):
        frames = (index * 31 + jnp.arange(ENVS * 84 * 84) % 251).astype(jnp.uint8).reshape(ENVS, 84, 84)
        yes, no, action = jnp.ones(ENVS, bool), jnp.zeros(ENVS, bool), jnp.zeros(ENVS, jnp.int32)
        step = VectorStep(yes, jnp.zeros(ENVS), no, no, (frames,), None, no, (frames,), None)
        return agent.observe(state, step, action, action)

    return jax.lax.fori_loop(0, vector_steps, store, state)


def fill_and_save(folder, slots):
    with contextlib.ExitStack() as stack:
        trainer = launched(folder, slots, stack)
        loop = trainer.loop
        loop.state = jax.jit(filled, static_argnums=(0, 2), donate_argnums=1)(loop.agent, loop.state, slots // ENVS)
        loop.advance(10 * ENVS)
        jax.block_until_ready(loop.state)
        training = resident()
        trainer.save()
        return training, peak(), checksum(trainer)


def restore(folder, slots):
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore", category=FractileWarning):
        trainer = launched(folder, slots, stack)
        return peak(), checksum(trainer)


def long_run(folder, env):
    """The resident size at each of 50 rows, with a checkpoint at each and an evaluation at every fifth."""
    settings, sizes = LONG_RUNS[env], []
    period = settings["steps"] // 50
    periods = {"log_period_steps": period, "checkpoint_period_steps": period, "eval_period_steps": 5 * period}
    settings = settings | periods | {"hidden": [32], "warmup_steps": 100, "eval_episodes": 1, "eval_max_steps": 200}
    fractile.train(env, "qrdqn", out=folder, callback=lambda *_: sizes.append(resident()), progress=False, **settings)
    return sizes


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(**figures):
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps(rounded), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slots", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--scratch", help="Where the checkpoints go for a while. It must be a disk, not memory.")
    arguments, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        without_replay = in_a_new_process(fill_and_save, Path(scratch), 10 * ENVS)[0]
    for slots in arguments.slots:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            training, saving, saved = in_a_new_process(fill_and_save, Path(scratch), slots)
            restoring, restored = in_a_new_process(restore, Path(scratch), slots)
        replay, extras = training - without_replay, (saving - training, restoring - training)
        figures = {"process_gb": training, "replay_gb": replay, "saving_gb": extras[0], "restoring_gb": extras[1]}
        show(slots=slots, **figures, same_frames=saved == restored)
        passed &= replay * 1e9 <= MOST_BYTES_A_SLOT * slots and max(extras) <= MOST_EXTRA_GB and saved == restored
    for env, settings in LONG_RUNS.items():
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            sizes = in_a_new_process(long_run, Path(scratch), env)
        early, late = max(sizes[10:20]), max(sizes[40:])  # By the tenth row the replay is full and all is compiled.
        show(env=env, steps=settings["steps"], second_fifth_gb=early, last_fifth_gb=late)
        passed &= late - early <= MOST_GROWTH_GB
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
