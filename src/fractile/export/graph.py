"""An ONNX graph under construction."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

OPSET = 18


@dataclass(frozen=True)
class Value:
    """A tensor that depends on the inputs. It has a batch axis in front of `shape`, and is held in `carrier(dtype)`."""

    name: str
    shape: tuple[int, ...]
    dtype: Any


def carrier(dtype: Any) -> np.dtype:
    """Runtimes have most operators for only a few types, so narrow types are held in wider ones."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype("float32")
    if jnp.issubdtype(dtype, jnp.integer):
        return np.dtype("int32" if np.can_cast(dtype, "int32") else "int64")
    return np.dtype(dtype)


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Operands are names, values or constant arrays. `first_input` is where the size of the batch is read."""

    def __init__(self, first_input: str) -> None:
        self.constants: dict[str, Any] = {}
        self._nodes: list[NodeProto] = []
        self._reshaped: dict[str, Any] = {}  # What each reshape began from, so that a chain of them becomes one.
        self._first_input = first_input

    def node(self, kind: str, *operands: Any, **attributes: Any) -> str:
        return self.nodes(kind, 1, *operands, **attributes)[0]

    def nodes(self, kind: str, count: int, *operands: Any, **attributes: Any) -> list[str]:
        outputs = [f"{kind}_{len(self._nodes)}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node(kind, list(map(self.name, operands)), outputs, **attributes))
        return outputs

    def name(self, operand: Any) -> str:
        """A list stands for a constant of int64, as ONNX takes axes and shapes."""
        if isinstance(operand, str | Value):
            return operand if isinstance(operand, str) else operand.name
        array = np.array(operand, np.int64) if isinstance(operand, list) else operand
        name = f"constant_{len(self.constants)}"
        self.constants[name] = array if array.dtype == np.int64 else array.astype(carrier(array.dtype))
        return name

    def cast(self, operand: Any, dtype: Any) -> str:
        return self.node("Cast", operand, to=onnx_type(dtype))

    def reshape(self, operand: Any, shape: Any) -> str:
        """`shape` is that of one item. In ONNX, 0 keeps the size that an axis has."""
        source = self._reshaped.get(operand.name if isinstance(operand, Value) else operand, operand)
        if isinstance(source, Value) and source.shape == tuple(shape):
            return source.name
        self._reshaped[name := self.node("Reshape", source, [0, *shape])] = source
        return name

    def transpose(self, operand: Any, order: Any) -> Any:
        if list(order) == sorted(order):
            return operand
        return self.node("Transpose", operand, perm=[0, *(int(axis) + 1 for axis in order)])

    def batched(self, operand: Any) -> Value:
        """A constant is repeated for each item of the batch."""
        if isinstance(operand, Value):
            return operand
        batch = self.node("Shape", self._first_input, end=1)
        shape = self.node("Concat", batch, list(operand.shape), axis=0) if operand.shape else batch
        return Value(self.node("Expand", operand, shape), operand.shape, operand.dtype)

    def finished(self, outputs: dict[str, str]) -> tuple[list[NodeProto], list[TensorProto]]:
        """The nodes and constants that the outputs need. What was computed or stored twice is merged."""
        same: dict[str, str] = {}
        first: dict[Any, Any] = {}
        for name, array in self.constants.items():
            same[name] = first.setdefault((array.dtype, array.shape, np.asarray(array).tobytes()), name)
        nodes = []
        for node in [*self._nodes, *(helper.make_node("Identity", [ours], [name]) for name, ours in outputs.items())]:
            node.input[:] = [same.get(name, name) for name in node.input]
            key = node.op_type, tuple(node.input), tuple(entry.SerializeToString() for entry in node.attribute)
            if node.output[0] in outputs or first.setdefault(key, node) is node:
                nodes.append(node)
            else:
                same |= dict(zip(node.output, first[key].output))
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        constants = {name: np.asarray(array) for name, array in self.constants.items() if name in needed}
        return kept[::-1], [numpy_helper.from_array(array, name) for name, array in constants.items()]
