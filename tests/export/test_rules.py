"""The rules that only users' own parts reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
from fractile.export.graph import OPSET, Graph, Value  # noqa: E402
from fractile.export.tracing import translated  # noqa: E402

TABLE = np.arange(24, dtype=np.float32).reshape(6, 4)


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, gradient: (gradient,))


def results(x):
    """`x` has the shape (2, 3, 4)."""
    whole, index = (5 * x).astype(jnp.int32), jnp.argmin(x, axis=2)
    return {
        "functions": jnp.sin(x) + jnp.cos(x) + jnp.tanh(x) + jnp.expm1(x) + jnp.log1p(x**2) + jnp.ceil(x) + x**3,
        "scalar": lax.clamp(x.min() / 2, x, jnp.float32(1)) * x.max(),
        "whole numbers": whole // 3 + 10 * (whole % 3) + (whole & 6),
        "flags": jnp.where(x > 0, jnp.isfinite(1 / jnp.floor(x)), (x < -1) ^ (x >= -0.5)).all(axis=0),
        "product": jnp.prod(x, axis=(0, 2)),
        "attention": jnp.einsum("hqd,hkd->hqk", x, jnp.flip(x, 1)),
        "constant on the left": jnp.einsum("nd,abd->bna", TABLE, x),
        "embedding": jnp.asarray(TABLE)[index],
        "computed rows": x[0][index % 3],
        "fixed rows": x[:, np.array([2, 0, 2])],
        "joined": jnp.concatenate([jnp.stack(jnp.split(x, 2, axis=2), axis=1).ravel(), TABLE[0], *x[0]]),
        "tiled": jnp.tile(jnp.pad(x[:, ::2], ((0, 0), (1, 2), (0, 1)), constant_values=7), (2, 1, 3)),
        "sums from the end": lax.cumsum(x, axis=1, reverse=True),
        "stable order": jnp.argsort(jnp.sign(x), axis=1),
        "calls": jax.checkpoint(doubled)(lax.optimization_barrier(x)),
        "platforms": lax.platform_dependent(x, cpu=lambda x: lax.lgamma(x * 0 + 2) + x, default=lambda x: x),
    }


def test_they_agree_with_jax():
    graph, x = Graph("x"), np.random.default_rng(0).normal(size=(5, 2, 3, 4)).astype(np.float32)
    expected = jax.jit(jax.vmap(results))(x)
    values = translated(graph, lambda _, x: results(x), (), Value("x", (2, 3, 4), x.dtype))
    nodes, constants = graph.finished({name: value.name for name, value in zip(sorted(expected), values, strict=True)})
    inputs = [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 2, 3, 4])]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in expected]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "rules", inputs, outputs, constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=8,
    )
    for name, array in zip(expected, onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})):
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
