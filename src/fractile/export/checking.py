"""Compares an exported model, under onnxruntime, with the policy that it came from."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import onnxruntime

from fractile.errors import FractileError
from fractile.export.model import answers, input_ports, state_ports
from fractile.maths.choice import best_score
from fractile.maths.risk import Risk
from fractile.networks.encoder import Encoder, channel_axis
from fractile.networks.scales import Background, Scale
from fractile.policies.record import PolicyRecord
from fractile.spaces.actions import ActionSpace
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.observations import MASK_KEY, Leaf
from fractile.timestep import Leaves

OBSERVATIONS = 16
# As a share of the largest value. bfloat16 has 8 bits, and runtimes round to it at other places than JAX does.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}
# A quantile jumps where two atoms of unequal weight swap places, which rounding can make them do.
_SHARE_OF_QUANTILES, _SHARE_OF_WHOLE_NUMBERS = 0.99, 0.9


def check_agrees(content: bytes, policy: PolicyRecord, risk: Risk, levels: Sequence[float]) -> None:
    (stacks, legal), carried = random_inputs(policy), _random_carried(policy)
    given = [
        *zip(input_ports(policy), (*policy.task.observations.unpacked(stacks), legal)),
        *zip(state_ports(policy), carried),
    ]
    feed = {name: array.reshape(-1, *shape).astype(dtype) for (name, dtype, shape), array in given}
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    exported = dict(zip((output.name for output in session.get_outputs()), session.run(None, feed)))
    with jax.default_matmul_precision("highest"):  # A GPU would multiply more coarsely than the runtime does.
        answer = jax.jit(partial(answers, policy, risk, levels))
        expected = jax.device_get(answer((policy.acting_params, policy.forecaster), (stacks, legal, carried)))
    chosen = {name: exported.pop(name) for name in list(exported) if name.split(".")[0] == "action"}
    tolerance = _TOLERANCE[policy.learner_settings.precision]
    exported.pop("action_name", None)
    unit = max(np.abs(expected[name]).max() for name in ("quantiles", "q_values"))
    agreement = {"action": _is_as_good(policy.task.actions, chosen, expected, tolerance)}
    for name, values in exported.items():
        near = np.abs(values - expected[name]) <= tolerance * max(unit, np.abs(expected[name]).max())
        agreement[name] = near.mean() >= (_SHARE_OF_QUANTILES if name == "quantiles" else 1)
    if differing := [name for name, agrees in agreement.items() if not agrees]:
        raise FractileError(
            f"The ONNX model differs from the policy in {' and '.join(differing)}, so no file was written. Serve the "
            "policy with fractile.load, and report this with the run's config.toml."
        )


def _is_as_good(actions: ActionSpace, chosen: dict[str, np.ndarray], expected: Any, tolerance: float) -> Any:
    if isinstance(actions, FactoredActions):
        ours, theirs = (
            np.hstack([own[name].reshape(OBSERVATIONS, -1) for name in chosen]) for own in (chosen, expected)
        )
        near = np.abs(ours - theirs) <= tolerance * np.subtract(actions.high, actions.low) + np.spacing(np.abs(ours))
        # Rounding may tip a whole number, or a tie between two choices.
        return near[:, ~actions.is_whole].all() and near.mean() >= _SHARE_OF_WHOLE_NUMBERS
    scores, rows = expected["scores"], np.arange(OBSERVATIONS)
    numbers = actions.numbers(chosen["action"], OBSERVATIONS)
    legal = expected["candidates"]
    allowed = True if legal is None else (legal | ~legal.any(axis=1, keepdims=True))[rows, numbers]
    # Another action is as good where two scores tie.
    regret = np.asarray(best_score(jax.numpy.asarray(scores), legal)) - scores[rows, numbers]
    return np.all(allowed & (regret <= tolerance * np.abs(scores).max()))


def random_inputs(policy: PolicyRecord) -> tuple[Leaves, Any]:
    """Numbers are drawn around the policy's own scales. Others might all be clipped to one point."""
    task, generator = policy.task, np.random.default_rng(0)
    network, batch = policy.functions.actor.architecture.bind(policy.params), (OBSERVATIONS, policy.run.frame_stack)
    drawn = task.observations.packed([_random(leaf, batch, generator) for leaf in task.observations.named])
    stacks = tuple(map(partial(_at_scale, network.encoder), task.observations.leaves, drawn, network.scales.obs))
    if task.masked and task.observations.mask_leaf is None:
        return stacks, generator.random((OBSERVATIONS, task.actions.mask_size)) < 0.5
    return stacks, task.legal(tuple(stack[:, -1] for stack in stacks), None, (OBSERVATIONS,))


def _at_scale(encoder: Encoder, leaf: Leaf, values: np.ndarray, scale: Scale) -> np.ndarray:
    if scale is None or values.dtype.kind != "f" or leaf.path[:1] == (MASK_KEY,):
        return values
    if isinstance(scale, Background):
        arrays = np.asarray(scale.mean), np.broadcast_to(np.sqrt(np.asarray(scale.variance)), scale.mean.shape)
        mean, spread = (np.moveaxis(own, 2, channel_axis(leaf, encoder.channels_first) or 0) for own in arrays)
        return (mean.reshape(leaf.shape) + spread.reshape(leaf.shape) * values).astype(values.dtype)
    shape = (-1, 1, 1) if channel_axis(leaf, encoder.channels_first) == 0 else leaf.shape
    shape = shape if len(scale.mean) == math.prod(leaf.shape) or shape[:1] == (-1,) else (-1,)
    scaled = np.asarray(scale.mean).reshape(shape) + np.sqrt(np.asarray(scale.variance)).reshape(shape) * values
    is_number = np.array([column.kind == "number" for column in leaf.columns]) if leaf.columns else True
    return np.where(is_number, scaled, values).astype(values.dtype)


def _random_carried(policy: PolicyRecord) -> tuple[np.ndarray, ...]:
    """Rewards, and the states that from 0 to 3 steps lead to."""
    if not policy.has_state:
        return ()
    actor, size = policy.functions.actor, abs(policy.aim.threshold) / 4 if policy.aim else 0
    reward = (np.random.default_rng(1).normal(size=OBSERVATIONS) * (size or 1)).astype(np.float32)
    state = np.zeros((OBSERVATIONS, actor.state_size), np.float32)
    for step in range(3):
        following = policy.functions.compiled(actor.act_on_stacks)(
            policy.acting_params, *random_inputs(policy), state, reward
        )[1]
        state = np.where(np.arange(OBSERVATIONS)[:, None] % 4 > step, following, state)
    return reward, state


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
    if leaf.optional:
        values = np.where(generator.random(values.shape) < 0.2, np.nan, values)
    return values.reshape(batch + leaf.shape).astype(leaf.dtype)
