"""Sharing mass between the two nearest points of a grid, as C51's projection does."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

PerAtom = Float[Array, "batch atom"]


def shared_out(position: PerAtom, mass: PerAtom, points: int) -> Float[Array, "batch point"]:
    """A position is from 0 to `points` - 1."""
    return lax.platform_dependent(
        position, mass, cpu=partial(_by_scatter, points=points), default=partial(plain_shared_out, points=points)
    )


def plain_shared_out(position: PerAtom, mass: PerAtom, points: int) -> Float[Array, "batch point"]:
    """For a GPU, where a scatter adds in no fixed order."""
    closeness = jnp.maximum(0, 1 - jnp.abs(position[:, :, None] - jnp.arange(points)[None, None, :]))
    return jnp.sum(mass[:, :, None] * closeness, axis=1)


def _by_scatter(position: PerAtom, mass: PerAtom, points: int) -> Float[Array, "batch point"]:
    """Its work grows with the atoms, and not with their square: a tenth of the time at 128."""
    below = jnp.clip(position.astype(jnp.int32), 0, points - 2)
    upper = mass * (position - below)
    index = below + points * jnp.arange(len(position))[:, None]
    return jnp.zeros(len(position) * points).at[index].add(mass - upper).at[index + 1].add(upper).reshape(-1, points)
