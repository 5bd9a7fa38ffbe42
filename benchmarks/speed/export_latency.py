"""The latency of one action from an ONNX file, on one thread, beside `policy.act`.

taskset -c 0 python -m benchmarks.speed.export_latency

The networks are untrained, since weights do not change the time. Their sizes are stated here, not taken from a recipe.
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import onnxruntime
from gymnasium import spaces

import fractile
from fractile.config.settings.flat import Settings
from fractile.export.files import export
from fractile.policies.policy import Policy
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.spaces.task import Task

VECTOR = spaces.Box(-1, 1, (4,), np.float32)
COMMON = {"layer_norm": True, "dueling": True, "normalize_observations": True, "quantiles": 32, "hidden": (128, 128)}
CASES = {
    "CartPole, qrdqn": (VECTOR, 2, {"head": "table"}),
    "CartPole, iqn": (VECTOR, 2, {"head": "implicit"}),
    "MinAtar, qrdqn": (spaces.Box(0, 1, (10, 10, 4), np.bool_), 6, {"head": "table", "hidden": (128,)}),
    "Atari, qrdqn": (
        spaces.Box(0, 255, (84, 84), np.uint8),
        6,
        {"head": "table", "hidden": (512,), "frame_stack": 4, "normalize_observations": False},
    ),
}


def microseconds(function, *arguments):
    """The median of 1,000 calls, after 50 to warm up."""
    times = []
    for _ in range(1_050):
        began = time.perf_counter()
        function(*arguments)
        times.append(1e6 * (time.perf_counter() - began))
    return statistics.median(times[50:])


def measure(space, actions, values, file):
    settings = Settings.from_flat(COMMON | values)
    functions = PolicyFunctions(settings, "active", Task.of(space, spaces.Discrete(actions)), {})
    policy = Policy(
        PolicyRecord(functions, jax.device_put(functions.actor.architecture.init(0)), settings, "active", 0)
    )
    return timed(policy, space, "frame_stack" in values, file)


def timed(policy, space, stacked, file):
    export(policy, file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    obs = np.stack([space.sample() for _ in range(4)]) if stacked else space.sample()
    return microseconds(session.run, ["action"], {"obs": obs[None]}), microseconds(policy.act, obs)


if __name__ == "__main__":
    print("| Policy | File, MB | onnxruntime, µs | `policy.act`, µs |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        file, rows = Path(folder, "policy.onnx"), {name: partial(measure, *case) for name, case in CASES.items()}
        trained = fractile.train("CartPole-v1", steps=4_000, hidden=COMMON["hidden"], progress=False).policy
        rows["CartPole, qrdqn, with a forecaster"] = partial(timed, trained, VECTOR, False)
        for name, row in rows.items():
            times = row(file)
            print(f"| {name} | {file.stat().st_size / 1e6:.2f} |", *(f"{value:.0f} |" for value in times))
