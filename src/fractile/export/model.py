"""A policy's ONNX model: its inputs, outputs and metadata. `docs/guides/export.md` describes them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper

from fractile.config.part_names import without_checksum
from fractile.errors import FractileError, printable
from fractile.export.graph import OPSET, Graph, Value, carrier, onnx_type
from fractile.export.tracing import translated
from fractile.maths.risk import Risk
from fractile.networks.architecture import Params
from fractile.policies.calibration import calibration_of
from fractile.policies.forecaster import AnyForecaster
from fractile.policies.record import PolicyRecord
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.factored_actions import FactoredActions

_IR_VERSION = 8  # The oldest that has the operator set, so that older runtimes read the file.
_MAX_BYTES = 2_000_000_000  # Of a protocol buffer.

Arrays = tuple[Params, AnyForecaster]


class Port(NamedTuple):
    """An input or an output. It has a batch axis in front of `shape`."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{printable(self.name, 200)}: {self.dtype}[{', '.join(map(str, ('batch', *self.shape)))}]"


def input_ports(policy: PolicyRecord) -> list[Port]:
    """One for each leaf of the observation, and last the mask, unless that is a leaf."""
    task, frames = policy.task, (policy.run.frame_stack,) if policy.run.frame_stack > 1 else ()
    ports: dict[str, Port] = {}
    for leaf in task.observations.named:
        name = ".".join(map(str, ("obs", *leaf.path)))
        while name in ports:  # A key may hold a dot.
            name += "_"
        ports[name] = Port(name, leaf.declared, frames + leaf.shape)
    separate_mask = task.masked and task.observations.mask_leaf is None
    return [*ports.values(), *([Port("mask", "bool", (task.actions.mask_size,))] if separate_mask else [])]


def state_ports(policy: PolicyRecord) -> list[Port]:
    """Further inputs."""
    size = policy.functions.actor.state_size
    return [Port("reward", "float32", ()), Port("state", "float32", (size,))] if size else []


def output_ports(policy: PolicyRecord, risk: Risk, levels: Sequence[float], names: bool = True) -> list[Port]:
    carried = [port._replace(name="next_state") for port in state_ports(policy)[1:]]
    if isinstance(actions := policy.task.actions, FactoredActions):
        predictions = Port("q_values", "float32", ()), Port("quantiles", "float32", (len(levels),))
        return [*action_ports(actions), *predictions, *carried]
    return [
        Port("action", "int64", actions.shape),
        Port("q_values", "float32", (actions.count,)),
        Port("quantiles", "float32", (actions.count, len(levels))),
        *([] if policy.maximises_mean(risk) else [Port("scores", "float32", (actions.count,))]),
        *carried,
        *([Port("action_name", "str", ())] if policy.task.is_of_a_table and names else []),
    ]


def action_ports(actions: FactoredActions) -> list[Port]:
    """One for each array of the action."""
    return [
        Port(".".join(map(str, ("action", *path))), "int64" if leaf.kinds else "float32", leaf.shape)
        for path, leaf, _ in actions.leaves()
    ]


def answers(policy: PolicyRecord, risk: Risk, levels: Sequence[float], arrays: Arrays, given: Any) -> dict[str, Any]:
    """A batch's outputs, with each discrete action as its number."""
    (params, forecaster), (stacks, mask, carried), functions = arrays, given, policy.functions
    newest = tuple(stack[:, -1] for stack in stacks)
    legal = policy.task.legal(newest, None, (len(stacks[0]),), jnp) if mask is None else mask
    seen, next_state, action = functions.actor_with(risk).act_on_stacks(params, stacks, legal, *carried[::-1])
    found = {
        "action": action,
        "q_values": functions.q_values(params, seen, forecaster),
        "quantiles": functions.quantiles(params, seen, forecaster, jnp.asarray(levels, jnp.float32)).values,
        "scores": functions.scores(params, seen, risk),
        "candidates": functions.candidates(params, seen),
    }
    if isinstance(actions := policy.task.actions, FactoredActions):
        found |= {name: found[name][:, 0] for name in ("q_values", "quantiles")}
        for port, (_, leaf, own) in zip(action_ports(actions), actions.leaves()):
            found[port.name] = leaf.values(action[:, own], jnp).reshape(len(action), *leaf.shape)
    return found | ({"next_state": next_state} if carried else {})


def policy_model(
    policy: PolicyRecord, risk: Risk, levels: Sequence[float], caveats: Sequence[str] = (), names: bool = True
) -> onnx.ModelProto:
    task, inputs, outputs = policy.task, input_ports(policy), output_ports(policy, risk, levels, names)
    graph, leaves = Graph(inputs[0].name), task.observations.named

    def item(port: Port, shape: tuple[int, ...], dtype: Any) -> Value:
        """What the library would be given for one observation: a batch of one."""
        return Value(graph.reshape(graph.cast(port.name, carrier(dtype)), (1, *shape)), (1, *shape), np.dtype(dtype))

    def declared_answers(arrays: Arrays, given: Any) -> Any:
        found = answers(policy, risk, levels, arrays, (task.observations.packed(given[0], jnp), *given[1:]))
        return [found[port.name][0] for port in outputs if port.name in found]

    stacks = tuple(item(port, (policy.run.frame_stack, *leaf.shape), leaf.dtype) for port, leaf in zip(inputs, leaves))
    mask = item(inputs[-1], inputs[-1].shape, bool) if len(inputs) > len(leaves) else None
    carried = tuple(item(port, port.shape, np.float32) for port in state_ports(policy))
    values = translated(graph, declared_answers, (policy.acting_params, policy.forecaster), (stacks, mask, carried))
    named = {port.name: own.name for port, own in zip(outputs, values)}
    if isinstance(task.actions, DiscreteActions):
        named |= _looked_up(graph, task.actions, values[0], names)
    else:
        named |= {port.name: graph.cast(named[port.name], np.int64) for port in outputs if port.dtype == "int64"}
    nodes, constants = graph.finished(named)
    if (size := sum(len(constant.raw_data) for constant in constants)) > _MAX_BYTES:
        raise FractileError(f"This network takes {size / 1e9:.1f} GB, and an ONNX file holds 2. Train a smaller one.")
    model = helper.make_model(
        helper.make_graph(nodes, "policy", _declared(inputs + state_ports(policy)), _declared(outputs), constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fractile",
        producer_version=version("fractile"),
    )
    metadata = _metadata(policy, risk, levels) | {"caveats": list(caveats)}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model


def _looked_up(graph: Graph, actions: DiscreteActions, number: Value, names: bool) -> dict[str, str]:
    tables = {"action": actions.table.astype(np.int64)}
    tables |= {"action_name": np.array(actions.names)} if actions.is_of_a_table and names else {}
    return {name: graph.node("Gather", table, number) for name, table in tables.items()}


def _declared(ports: list[Port]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, onnx_type(dtype), ["batch", *shape]) for name, dtype, shape in ports]


def _metadata(policy: PolicyRecord, risk: Risk, levels: Sequence[float]) -> dict[str, Any]:
    run, task, actions = policy.run, policy.task, policy.task.actions
    return {
        "env": run.env,
        "agent": run.agent,
        "own_parts": {role: without_checksum(text) for role, text in policy.parts.items() if policy.has_own(role)},
        "steps": policy.step,
        "risk": str(risk),
        "episode_risk": str(policy.episode_risk or "none"),
        **({"limits": policy.check and asdict(policy.check) | {"met": policy.check.met}} if policy.limits else {}),
        "score": policy.score_meaning(risk),
        "levels": list(levels),
        "calibration": (calibration := calibration_of(policy.forecaster)) and asdict(calibration),
        "gamma": policy.learner_settings.gamma,
        "actions": {"low": actions.low, "high": actions.high}
        if isinstance(actions, FactoredActions)
        else cast(DiscreteActions, actions).table.tolist(),
        "action_names": list(run.action_names or task.actions.names),
        "observations": {port.name: leaf.path for port, leaf in zip(input_ports(policy), task.observations.named)},
        "categories": {
            port.name: leaf.labels for port, leaf in zip(input_ports(policy), task.observations.named) if leaf.labels
        },
        "frame_stack": policy.run.frame_stack,
        "frame_padding": policy.run.frame_padding,
    }
