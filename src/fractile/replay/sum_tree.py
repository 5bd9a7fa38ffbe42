"""A sum tree, as one array for each level, from the leaves up to a top level of one node's children.

Nodes have 16 children, so a million leaves need five levels. A parent is always recomputed from its children, never
adjusted by a difference, so rounding cannot build up.
"""

import math

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from fractile.replay.ring import put, take

Tree = tuple[Float[Array, " _node"], ...]
FAN_OUT = 16


def level_sizes(leaves: int) -> list[int]:
    parents = math.ceil(leaves / FAN_OUT)
    return [parents * FAN_OUT, *(level_sizes(parents) if parents > 1 else [])]


def _sums(children: Float[Array, "node child"]) -> Float[Array, " node"]:
    """Adds in a fixed order, so that a rebuilt tree equals the saved one bit for bit."""
    while (half := children.shape[1] // 2) >= 1:
        children = children[:, :half] + children[:, half:]
    return children[:, 0]


def built(leaves: Float[Array, " leaf"]) -> Tree:
    sizes = level_sizes(len(leaves))
    levels = [jnp.pad(leaves, (0, sizes[0] - len(leaves)))]
    for size in sizes[1:]:
        sums = _sums(levels[-1].reshape(-1, FAN_OUT))
        levels.append(jnp.pad(sums, (0, size - len(sums))))
    return tuple(levels)


def total(tree: Tree) -> Float[Array, ""]:
    return _sums(tree[-1][None, :])[0]


def updated(tree: Tree, leaves: Int[Array, " batch"], values: Float[Array, " batch"]) -> Tree:
    """Leaves may repeat, and must be in range."""
    levels, nodes = [put(tree[0], leaves, values)], leaves
    for level in tree[1:]:
        nodes = nodes // FAN_OUT
        levels.append(put(level, nodes, _sums(take(levels[-1].reshape(-1, FAN_OUT), nodes))))
    return tuple(levels)


def find(tree: Tree, shares: Float[Array, " batch"]) -> Int[Array, " batch"]:
    """The leaves at these shares of the total. Whatever the rounding, each has a positive value."""
    remaining, nodes = shares * total(tree), jnp.zeros(len(shares), jnp.int32)
    order = jnp.arange(FAN_OUT)[None, :]
    for level in reversed(tree):
        children = take(level.reshape(-1, FAN_OUT), nodes)
        before = jnp.sum(jnp.where(order[:, None, :] < order[:, :, None], children[:, None, :], 0), axis=2)
        reached = (children > 0) & (before <= remaining[:, None])
        nodes = nodes * FAN_OUT + jnp.max(jnp.where(reached, order, 0), axis=1)
        remaining = remaining - jnp.max(jnp.where(reached, before, 0), axis=1)
    return nodes
