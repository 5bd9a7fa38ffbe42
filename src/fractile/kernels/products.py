"""The matrix product behind every layer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fractile.kernels.control import materialize

Matrix = Float[Array, "_rows _columns"]
_LARGE, _BLOCK = 16_384, 32
FLOATS_IN_PAGE = 1_024  # A product whose result has rows this long runs at half the speed.
_ALIASING_ROW = 128  # Rows of a multiple of so many floats evict each other from the cache.


def product(
    x: Float[Array, "*batch inputs"], weight: Float[Array | np.ndarray, "inputs outputs"], precision: str
) -> Float[Array, "*batch outputs"]:
    rows = x.reshape(-1, x.shape[-1])
    return _product(rows, jnp.asarray(weight), precision).reshape(*x.shape[:-1], weight.shape[1])


def one_hot_product(
    x: Float[Array, "rows inputs"], weight: Float[Array | np.ndarray, "inputs outputs"], precision: str
) -> Float[Array, "rows outputs"]:
    """A CPU looks the rows up. A GPU multiplies, since a lookup's gradient adds in no fixed order there."""

    def looked_up(x: Matrix, weight: Matrix) -> Matrix:
        return weight[(x @ materialize(jnp.arange(len(weight), dtype=jnp.float32))).astype(jnp.int32)]

    return lax.platform_dependent(x, jnp.asarray(weight), cpu=looked_up, default=partial(product, precision=precision))


def transposed(matrix: Matrix) -> Matrix:
    """A large one goes by blocks that fit the cache. Column by column, XLA takes up to seven times as long."""
    rows, columns = matrix.shape
    if matrix.size < _LARGE or max(rows, columns) % _BLOCK or (columns > rows and columns % _ALIASING_ROW):
        return permuted(matrix, 1, 0)
    if rows >= columns:
        return permuted(permuted(matrix.reshape(-1, _BLOCK, columns), 0, 2, 1), 1, 0, 2).reshape(columns, rows)
    return permuted(permuted(matrix.reshape(rows, -1, _BLOCK), 1, 0, 2), 0, 2, 1).reshape(columns, rows)


def permuted(array: Array, *axes: int) -> Array:
    """A physical transpose. XLA would fold it into a product, which then runs at half the speed or less."""
    result = jnp.transpose(materialize(array), axes)
    return materialize(result.ravel()).reshape(result.shape)  # Flat, or XLA would only relabel the axes.


@jax.custom_vjp
def biased(rows: Float[Array, "*batch columns"], bias: Float[Array, " columns"]) -> Float[Array, "*batch columns"]:
    """Its gradient sums the rows by a product, which a CPU does several times faster than XLA's own sum."""
    return rows + lax.expand_dims(bias, range(rows.ndim - 1))


biased.defvjp(lambda rows, bias: (biased(rows, bias), None), lambda _, outer: (outer, _column_sums(outer)))


def _column_sums(rows: Float[Array, "*batch columns"]) -> Float[Array, " columns"]:
    """A GPU gets plain sums, since it would round a product's operands to TF32."""
    matrix = materialize(rows).reshape(-1, rows.shape[-1])
    return lax.platform_dependent(matrix, cpu=lambda own: _ones(len(own)) @ own, default=partial(jnp.sum, axis=0))


def row_means(matrix: Matrix) -> Float[Array, " rows"]:
    """By a product on a CPU, for the same reason."""
    return lax.platform_dependent(
        matrix, cpu=lambda own: own @ _ones(own.shape[1]) / own.shape[1], default=partial(jnp.mean, axis=1)
    )


def _ones(count: int) -> Float[Array, " count"]:
    return materialize(jnp.ones(count, jnp.float32))


def plain_product(
    left: Float[Array, "rows inner"], right: Float[Array, "inner columns"], precision: str
) -> Float[Array, "rows columns"]:
    return jnp.dot(left.astype(precision), right.astype(precision), preferred_element_type=jnp.float32)


_product = jax.custom_vjp(plain_product, nondiff_argnums=(2,))


def _product_forward(x: Matrix, weight: Matrix, precision: str) -> tuple[Matrix, tuple[Matrix, Matrix]]:
    return plain_product(x, weight, precision), (x, weight)


def _product_backward(precision: str, saved: tuple[Matrix, Matrix], outer: Matrix) -> tuple[Matrix, Matrix]:
    """Computes each gradient by the product that transposes the fewest numbers."""
    (x, weight), dot = saved, partial(plain_product, precision=precision)
    (rows, inputs), outputs = x.shape, weight.shape[1]
    if rows * (inputs + outputs) < inputs * outputs:
        by_x = transposed(dot(weight, transposed(outer)))
    else:
        by_x = dot(outer, transposed(weight) if weight.size >= _LARGE // 2 and inputs < FLOATS_IN_PAGE else weight.T)
    if min(inputs, outputs) >= 512:  # At this width a strided read costs little.
        return by_x, dot(x.T, outer)
    if outputs * (rows + inputs) < rows * inputs:
        return by_x, transposed(dot(transposed(outer), x))
    return by_x, dot(transposed(x), outer)


_product.defvjp(_product_forward, _product_backward)
