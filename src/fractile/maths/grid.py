"""A categorical head's grid that follows the size of the returns."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from fractile.maths.atoms import Atoms

Ends = Float[Array, "2"]

# Each update closes these shares of an end's distance to the targets. Targets off the grid are cut, and spare room
# only costs resolution, so an end moves out fast and in slowly.
_OUTWARD, _INWARD = 0.05, 0.001
_NEGLIGIBLE = 0.1  # As a share of a uniform probability. A softmax leaves some mass on every atom.


def even_grid(ends: Ends, atoms: int) -> Float[Array, " atom"]:
    return ends[0] + (ends[1] - ends[0]) * np.linspace(0, 1, atoms, dtype=np.float32)


def followed_ends(
    ends: Ends, target: Atoms, usable: Bool[Array, " batch"] | None = None, rate_share: Float[Array, ""] | float = 1.0
) -> Ends:
    """The ends, moved towards the lowest and highest atoms of a batch of targets.

    Every move shifts all predictions until the weights catch up. So as the learning rate falls to `rate_share` of its
    start, the grid must come to rest sooner still.
    """
    counted = target.probabilities >= _NEGLIGIBLE / target.values.shape[-1]
    if usable is not None:
        counted &= usable[:, None]
    lowest = jnp.min(target.values, where=counted, initial=jnp.inf)
    highest = jnp.max(target.values, where=counted, initial=-jnp.inf)
    gaps = jnp.where(counted.any(), jnp.stack([lowest, highest]) - ends, 0)
    outward = jnp.array([-1.0, 1.0])
    moved = ends + rate_share**2 * gaps * jnp.where(gaps * outward > 0, _OUTWARD, _INWARD)
    # Where every return is the same, the atoms must still differ in float32.
    shortfall = jnp.maximum(0, 1e-6 + 1e-3 * jnp.abs(moved).max() - (moved[1] - moved[0]))
    return moved + outward * shortfall / 2
