"""From a JAX function of one item to an ONNX graph of a batch of them.

The function is traced at fixed shapes, so it needs no care for a batch of unknown size. Whatever does not depend on
the inputs is computed by JAX and stored, so only the primitives that touch the inputs need a rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from fractile.export.graph import Graph, Value
from fractile.export.rules import RULES, unsupported

# Primitives that only call a function, which is their parameter of this name.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "remat2": "jaxpr",
}


def translated(graph: Graph, function: Callable[..., Any], params: Any, inputs: Any) -> list[Value]:
    """Adds `function(params, inputs)` to the graph, and gives the leaves of its result. `inputs` holds values."""
    results: list[Value] = []
    known = set(graph.constants)

    def constants(params: Any) -> dict[str, Any]:
        """Translating under `jit` computes all the constants with one compilation."""
        items = jax.tree.map(lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype), inputs)
        jaxpr = jax.make_jaxpr(function)(params, items)
        results.extend(map(graph.batched, _called(graph, jaxpr, jax.tree.leaves((params, inputs)))))
        return {name: array for name, array in graph.constants.items() if name not in known and array.dtype != np.int64}

    with jax.default_matmul_precision("highest"):  # A GPU would round what it stores.
        graph.constants |= jax.device_get(jax.jit(constants)(params))
    return results


def _called(graph: Graph, function: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(function, "jaxpr", function)
    values = dict(zip(jaxpr.constvars, map(jnp.asarray, getattr(function, "consts", ()))))
    values |= zip(jaxpr.invars, arguments, strict=True)

    def read(variable: Any) -> Any:
        kind = variable.aval
        return np.asarray(variable.val, kind.dtype) if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        values |= zip(equation.outvars, _applied(graph, equation, list(map(read, equation.invars))), strict=True)
    return list(map(read, jaxpr.outvars))


def _applied(graph: Graph, equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return _called(graph, params[_CALLS[primitive.name]], operands)
    if primitive.name == "cond" and params.get("branches_platforms"):
        return _called(graph, params["branches"][-1], operands[1:])  # The default, which is tuned for no platform.
    if primitive.name in ("optimization_barrier", "stop_gradient", "copy", "name"):
        return operands
    if not any(isinstance(operand, Value) for operand in operands):
        results = primitive.bind(*operands, **params)
        return results if primitive.multiple_results else [results]
    if primitive.name == "scan":
        return _unrolled(graph, equation, operands)
    if primitive.name not in RULES:
        raise unsupported(primitive.name)
    types = [variable.aval for variable in equation.outvars]
    names = RULES[primitive.name](graph, types[0], *operands, **params)
    names = names if primitive.multiple_results else [names]
    return [Value(graph.name(name), like.shape, like.dtype) for name, like in zip(names, types, strict=True)]


def _unrolled(graph: Graph, equation: Any, operands: list[Any]) -> list[Any]:
    """A scan over constants that has only a carry, as `jnp.polyval` makes. Scanned operands have an axis more."""
    params, body = equation.params, equation.params["jaxpr"]
    scanned = [operand for operand, like in zip(operands, body.in_avals) if operand.shape != like.shape]
    stacks = any(outer.aval.shape != inner.shape for outer, inner in zip(equation.outvars, body.out_avals))
    if stacks or params["reverse"] or any(isinstance(operand, Value) for operand in scanned):
        raise unsupported("scan")
    end = len(operands) - len(scanned)
    fixed, carry = operands[: end - len(equation.outvars)], operands[end - len(equation.outvars) : end]
    for index in range(params["length"]):
        carry = _called(graph, body, [*fixed, *carry, *(array[index] for array in scanned)])
    return carry
