"""JAX's primitives as ONNX operators.

A rule takes the graph, the type of the result, the operands and the primitive's parameters. At least one operand is a
`Value`. Shapes and axes are those of one item, so ONNX's axes are 1 more.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from fractile.errors import FractileError
from fractile.export.graph import Graph, Value, carrier


def unsupported(operation: str) -> FractileError:
    return FractileError(
        f"This network uses JAX's {operation}, which fractile cannot write as ONNX. Build your own torso or head from "
        "other operations, or serve the policy with fractile.load."
    )


# Element by element


def _elementwise(formula: str | Callable[..., str]) -> Callable[..., str]:
    """`formula` is an operator's name, or a function of `graph.node` and the operands."""

    def rule(graph: Graph, result: Any, *operands: Any, **_: Any) -> str:
        aligned = [_aligned(graph, operand, result) for operand in operands]
        return graph.node(formula, *aligned) if isinstance(formula, str) else formula(graph.node, *aligned)

    return rule


def _aligned(graph: Graph, operand: Any, result: Any) -> Any:
    """JAX lets a scalar meet any shape. ONNX aligns the last axes, so a batch of scalars needs the others."""
    if isinstance(operand, Value) and len(operand.shape) < result.ndim:
        return Value(graph.reshape(operand, (1,) * result.ndim), (1,) * result.ndim, operand.dtype)
    return operand


def _logical(kind: str) -> Callable[..., str]:
    def rule(graph: Graph, result: Any, *operands: Any) -> str:
        return _elementwise(kind if result.dtype == bool else f"Bitwise{kind}")(graph, result, *operands)

    return rule


def _select(graph: Graph, result: Any, which: Any, *cases: Any) -> str:
    if which.dtype != bool:
        raise unsupported("select_n with an index")
    which, no, yes = (_aligned(graph, operand, result) for operand in (which, *cases))
    if result.dtype == bool:  # onnxruntime has no Where for flags.
        return graph.node("Or", graph.node("And", which, yes), graph.node("And", graph.node("Not", which), no))
    return graph.node("Where", which, yes, no)


def _convert(graph: Graph, result: Any, x: Value, **_: Any) -> str:
    narrow = jnp.issubdtype(result.dtype, jnp.number) and result.dtype != carrier(result.dtype)
    return graph.cast(graph.cast(x, result.dtype) if narrow else x, carrier(result.dtype))


def _power(graph: Graph, result: Any, x: Value, *, y: int) -> str:
    return graph.node("Mul", x, x) if y == 2 else graph.node("Pow", x, np.array(y, result.dtype))


def _remainder(graph: Graph, result: Any, x: Any, y: Any) -> str:
    return graph.node("Mod", _aligned(graph, x, result), _aligned(graph, y, result), fmod=1)


# Shapes


def _reshape(graph: Graph, result: Any, x: Value, **params: Any) -> str:
    return graph.reshape(graph.transpose(x, params.get("dimensions") or ()), result.shape)


def _broadcast(graph: Graph, result: Any, x: Value, *, broadcast_dimensions: tuple[int, ...], **_: Any) -> str:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    shape = tuple(sizes.get(axis, 1) for axis in range(result.ndim))
    reshaped = graph.reshape(x, shape)
    return reshaped if shape == result.shape else graph.node("Expand", reshaped, [1, *result.shape])


def _slice(graph: Graph, result: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    axes = list(range(1, len(x.shape) + 1))
    return graph.node("Slice", x, list(start_indices), list(limit_indices), axes, list(strides or [1] * len(axes)))


def _pad(graph: Graph, result: Any, x: Any, filler: Any, *, padding_config: Any) -> str:
    low, high, interior = zip(*padding_config)
    if any(interior) or isinstance(filler, Value):
        raise unsupported("pad with gaps or a computed value")
    return graph.node("Pad", x, [0, *low, 0, *high], filler)


def _concatenate(graph: Graph, result: Any, *parts: Any, dimension: int) -> str:
    return graph.node("Concat", *map(graph.batched, parts), axis=dimension + 1)


def _stack(graph: Graph, result: Any, *parts: Any, axis: int) -> str:
    parts = tuple(graph.node("Unsqueeze", graph.batched(part), [axis + 1]) for part in parts)
    return graph.node("Concat", *parts, axis=axis + 1)


def _split(graph: Graph, result: Any, x: Value, *, sizes: Any, axis: int) -> list[str]:
    return graph.nodes("Split", len(sizes), x, list(sizes), axis=axis + 1)


def _unstack(graph: Graph, result: Any, x: Value, *, axis: int) -> list[str]:
    return [graph.reshape(part, result.shape) for part in _split(graph, None, x, sizes=[1] * x.shape[axis], axis=axis)]


def _rearrangement(primitive: Any) -> Callable[..., str]:
    """Any primitive that only moves entries. JAX works out where from, by applying it to their positions."""

    def rule(graph: Graph, result: Any, x: Any, *indices: Any, **params: Any) -> str:
        if any(isinstance(index, Value) for index in indices):
            raise unsupported(f"{primitive.name} at a computed position")
        sources = primitive.bind(_positions(x), *indices, **params)
        return graph.node("Gather", graph.reshape(x, [math.prod(x.shape)]), sources, axis=1)

    return rule


def _positions(x: Any) -> Any:
    return jnp.arange(math.prod(x.shape), dtype=jnp.int32).reshape(x.shape)


def _gather(graph: Graph, result: Any, x: Any, indices: Any, **params: Any) -> str:
    """Indices are clipped. Each entry is read at its position for indices of 0, plus an offset for the indices."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    clipped = partial(lax.gather, dimension_numbers=numbers, slice_sizes=sizes, mode="clip")
    if not isinstance(indices, Value):
        return graph.node("Gather", graph.reshape(x, [math.prod(x.shape)]), clipped(_positions(x), indices), axis=1)
    highest = np.array([x.shape[axis] - sizes[axis] for axis in numbers.start_index_map], indices.dtype)
    strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in numbers.start_index_map], indices.dtype)
    inside = graph.node("Min", graph.node("Max", indices, np.zeros_like(highest)), highest)
    offsets = graph.node("ReduceSum", graph.node("Mul", inside, strides), [len(indices.shape)])
    offsets = graph.reshape(offsets, [1 if axis in numbers.offset_dims else n for axis, n in enumerate(result.shape)])
    origins = clipped(_positions(x), jnp.zeros(indices.shape, indices.dtype))
    sources = graph.node("Add", graph.cast(offsets, np.int32), origins)
    if not isinstance(x, Value):
        return graph.node("Gather", x.reshape(-1), sources)
    flat = graph.reshape(x, [math.prod(x.shape)]), graph.reshape(sources, [math.prod(result.shape)])
    return graph.reshape(graph.node("GatherElements", *flat, axis=1), result.shape)


# Along axes


def _reduction(kind: str) -> Callable[..., str]:
    def rule(graph: Graph, result: Any, x: Value, *, axes: tuple[int, ...], **_: Any) -> str:
        flags = x.dtype == bool  # They are reduced as numbers.
        numbers, shifted = graph.cast(x, np.int32) if flags else x, [axis + 1 for axis in axes]
        reduced = graph.node(kind, numbers, shifted, keepdims=0, noop_with_empty_axes=1)
        return graph.cast(reduced, bool) if flags else reduced

    return rule


def _extreme_position(kind: str) -> Callable[..., str]:
    def rule(graph: Graph, result: Any, x: Value, *, axes: tuple[int], **_: Any) -> str:
        return graph.cast(graph.node(kind, x, axis=axes[0] + 1, keepdims=0), carrier(result.dtype))

    return rule


def _cumsum(graph: Graph, result: Any, x: Value, *, axis: int, reverse: bool) -> str:
    return graph.node("CumSum", x, np.array(axis + 1, np.int64), reverse=int(reverse))


def _sort(graph: Graph, result: Any, key: Any, *others: Any, dimension: int, num_keys: int, **_: Any) -> list[str]:
    if num_keys > 1:
        raise unsupported("sort by several keys")
    axis = dimension + 1  # TopK breaks ties by position, so it is a stable sort.
    values, order = graph.nodes("TopK", 2, graph.batched(key), [key.shape[dimension]], axis=axis, largest=0)
    return [values, *(graph.node("GatherElements", graph.batched(other), order, axis=axis) for other in others)]


# Layers


def _arranged(graph: Graph, x: Any, order: Any, shape: Any) -> Any:
    if isinstance(x, Value):
        return graph.reshape(graph.transpose(x, order), shape)
    return jnp.transpose(x, order).reshape(shape)


def _dot(graph: Graph, result: Any, left: Any, right: Any, *, dimension_numbers: Any, **_: Any) -> str:
    def matrices(x: Any, side: int, summed_first: bool) -> Any:
        summed, shared = (list(axes[side]) for axes in dimension_numbers)
        free = [axis for axis in range(len(x.shape)) if axis not in summed + shared]
        groups = [[axis] for axis in shared] + ([summed, free] if summed_first else [free, summed])
        shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return _arranged(graph, x, [axis for group in groups for axis in group], shape)

    return graph.reshape(graph.node("MatMul", matrices(left, 0, False), matrices(right, 1, True)), result.shape)


def _convolution(graph: Graph, result: Any, x: Any, kernel: Any, *, dimension_numbers: Any, **params: Any) -> str:
    if isinstance(kernel, Value) or max(*params["lhs_dilation"], params["batch_group_count"]) > 1:
        raise unsupported("transposed convolution, or one with a computed kernel")
    inputs, weights, outputs = dimension_numbers  # Each lists where the axes are, in ONNX's order.
    images = graph.node("Reshape", graph.transpose(x, inputs), [-1, *(x.shape[axis] for axis in inputs[1:])])
    convolved = graph.node(
        "Conv",
        images,
        jnp.transpose(kernel, weights),
        strides=list(params["window_strides"]),
        pads=[side for sides in zip(*params["padding"]) for side in sides],
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    items = graph.node("Reshape", convolved, [-1, *(result.shape[axis] for axis in outputs)])
    return graph.transpose(items, np.argsort(outputs))


def _pool(kind: str, graph: Graph, result: Any, x: Value, **params: Any) -> str:
    sides, strides, padding = (params[name] for name in ("window_dimensions", "window_strides", "padding"))
    if max(*params["base_dilation"], *params["window_dilation"]) > 1:
        raise unsupported("pooling with dilation")
    pooled = [axis for axis, side in enumerate(sides) if (side, strides[axis], *padding[axis]) != (1, 1, 0, 0)]
    if not pooled:
        return x.name
    order = [axis for axis in range(len(sides)) if axis not in pooled] + pooled
    channels = math.prod(x.shape[axis] for axis in order[: -len(pooled)])
    images = graph.node(
        kind,
        _arranged(graph, x, order, [channels, *(x.shape[axis] for axis in pooled)]),
        kernel_shape=[sides[axis] for axis in pooled],
        strides=[strides[axis] for axis in pooled],
        pads=[padding[axis][end] for end in (0, 1) for axis in pooled],
        **({"count_include_pad": 1} if kind == "AveragePool" else {}),
    )
    if kind == "AveragePool":
        images = graph.node("Mul", images, np.float32(math.prod(sides)))
    return graph.transpose(graph.reshape(images, [result.shape[axis] for axis in order]), np.argsort(order))


_ONE = np.float32(1)
_SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_FORMULAS: dict[str, Any] = {name: name.title() for name in _SAME_NAME.split()} | {
    "add_any": "Add",
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "ne": lambda node, x, y: node("Not", node("Equal", x, y)),
    "is_finite": lambda node, x: node("Less", node("Abs", x), np.float32(np.inf)),
    "clamp": lambda node, low, x, high: node("Min", node("Max", x, low), high),
    "square": lambda node, x: node("Mul", x, x),
    "rsqrt": lambda node, x: node("Reciprocal", node("Sqrt", x)),
    "erfc": lambda node, x: node("Sub", _ONE, node("Erf", x)),
    "expm1": lambda node, x: node("Sub", node("Exp", x), _ONE),
    "log1p": lambda node, x: node("Log", node("Add", x, _ONE)),
}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}

RULES: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(formula) for name, formula in _FORMULAS.items()},
    **{name: _logical(name.title()) for name in ("and", "or", "xor", "not")},
    **{f"reduce_{name}": _reduction(f"Reduce{kind}") for name, kind in _REDUCTIONS.items()},
    "select_n": _select,
    "convert_element_type": _convert,
    "integer_pow": _power,
    "rem": _remainder,
    "reshape": _reshape,
    "squeeze": lambda graph, result, x, **_: graph.reshape(x, result.shape),
    "broadcast_in_dim": _broadcast,
    "transpose": lambda graph, result, x, permutation: graph.transpose(x, permutation),
    "tile": lambda graph, result, x, reps: graph.node("Tile", x, [1, *reps]),
    "slice": _slice,
    "pad": _pad,
    "concatenate": _concatenate,
    "stack": _stack,
    "split": _split,
    "unstack": _unstack,
    "rev": _rearrangement(lax.rev_p),
    "dynamic_slice": _rearrangement(lax.dynamic_slice_p),
    "gather": _gather,
    "argmax": _extreme_position("ArgMax"),
    "argmin": _extreme_position("ArgMin"),
    "cumsum": _cumsum,
    "sort": _sort,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": partial(_pool, "MaxPool"),
    "reduce_window_sum": partial(_pool, "AveragePool"),
}
