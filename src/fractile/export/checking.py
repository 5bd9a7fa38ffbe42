"""Compares an exported model, under onnxruntime, with the policy that it came from."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnxruntime

from fractile.errors import FractileError
from fractile.export.model import input_ports
from fractile.maths.choice import best_score
from fractile.maths.risk import Risk
from fractile.policies.record import PolicyRecord
from fractile.spaces.observations import MASK_KEY, Leaf
from fractile.timestep import Leaves

OBSERVATIONS = 16
# As a share of the largest value. bfloat16 has 8 bits, and runtimes round to it at other places than JAX does.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}
# A quantile jumps where two atoms of unequal weight swap places, which rounding can make them do.
_SHARE_OF_QUANTILES = 0.99


def check_agrees(content: bytes, policy: PolicyRecord, risk: Risk, levels: Sequence[float]) -> None:
    stacks, legal = random_inputs(policy)
    ports, functions = input_ports(policy), policy.functions
    feed = {
        name: array.reshape(-1, *shape).astype(dtype) for (name, dtype, shape), array in zip(ports, (*stacks, legal))
    }
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    action, *exported = session.run(["action", "q_values", "quantiles"], feed)

    def answers(params: Any, stacks: Leaves) -> Any:
        scores, taus = functions.scores(params, stacks, risk), jax.numpy.asarray(levels, np.float32)
        return (
            scores,
            best_score(scores, legal),
            functions.q_values(params, stacks),
            functions.quantiles(params, stacks, taus),
        )

    with jax.default_matmul_precision("highest"):  # A GPU would multiply more coarsely than the runtime does.
        scores, best, q_values, quantiles = jax.device_get(jax.jit(answers)(policy.params, stacks))
    tolerance = _TOLERANCE[policy.learner_settings.precision]
    rows, numbers = np.arange(OBSERVATIONS), policy.task.actions.numbers(action, OBSERVATIONS)
    allowed = True if legal is None else (legal | ~legal.any(axis=1, keepdims=True))[rows, numbers]
    unit = max(np.abs(quantiles).max(), np.abs(q_values).max())
    agreement = {
        # Another action is as good where two scores tie.
        "action": np.all(allowed & (best - scores[rows, numbers] <= tolerance * np.abs(scores).max())),
        "q_values": np.all(np.abs(exported[0] - q_values) <= tolerance * unit),
        "quantiles": np.mean(np.abs(exported[1] - quantiles) <= tolerance * unit) >= _SHARE_OF_QUANTILES,
    }
    if differing := [name for name, agrees in agreement.items() if not agrees]:
        raise FractileError(
            f"The ONNX model differs from the policy in {' and '.join(differing)}, so no file was written. Serve the "
            "policy with fractile.load, and report this with the run's config.toml."
        )


def random_inputs(policy: PolicyRecord) -> tuple[Leaves, Any]:
    task, generator = policy.task, np.random.default_rng(0)
    stacks = tuple(
        _random(leaf, (OBSERVATIONS, policy.run.frame_stack), generator) for leaf in task.observations.leaves
    )
    if task.masked and task.observations.mask_leaf is None:
        return stacks, generator.random((OBSERVATIONS, task.actions.count)) < 0.5
    return stacks, task.legal(tuple(stack[:, -1] for stack in stacks), None, (OBSERVATIONS,))


def _random(leaf: Leaf, batch: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    values: np.ndarray
    if leaf.kind == "category":
        values = generator.integers(leaf.sizes, size=(*batch, len(leaf.sizes))) + leaf.starts
    elif leaf.kind == "flag" or leaf.path[:1] == (MASK_KEY,):
        values = generator.integers(2, size=batch + leaf.shape)
    elif np.dtype(leaf.declared).kind == "f":
        values = generator.normal(size=batch + leaf.shape)
    else:
        values = generator.integers(256, size=batch + leaf.shape)
    return values.reshape(batch + leaf.shape).astype(leaf.dtype)
