"""Return distributions as atoms: values with probabilities."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from fractile.kernels.projection import shared_out


class Atoms(NamedTuple):
    """Distributions along the last axis, in any order. The two arrays have one shape."""

    values: Float[Array, "*batch atom"]
    probabilities: Float[Array, "*batch atom"]

    @classmethod
    def equal(cls, values: Float[Array, "*batch atom"]) -> "Atoms":
        """Gives all atoms the same probability."""
        return cls(values, jnp.full_like(values, 1 / values.shape[-1]))

    def mean(self) -> Float[Array, "*batch"]:
        return jnp.sum(self.values * self.probabilities, axis=-1)

    def variance(self) -> Float[Array, "*batch"]:
        return jnp.sum(self.probabilities * (self.values - self.mean()[..., None]) ** 2, axis=-1)

    def scaled(self, factor: Float[Array, ""] | float) -> "Atoms":
        return Atoms(self.values * factor, self.probabilities)

    def of(self, action: Int[Array, " batch"]) -> "Atoms":
        """One action's distribution, from (batch, action, atom)."""
        return Atoms(chosen(self.values, action), chosen(self.probabilities, action))

    def sorted(self) -> "Atoms":
        return Atoms(*lax.sort((self.values, self.probabilities), dimension=self.values.ndim - 1, num_keys=1))

    def outermost_levels(self) -> Float[Array, "*batch 2"]:
        """The quantile levels of the lowest and the highest atom. `quantiles` is flat beyond them."""
        probabilities = self.sorted().probabilities
        return jnp.stack([probabilities[..., 0] / 2, 1 - probabilities[..., -1] / 2], axis=-1)

    def quantiles(self, taus: Float[Array, " level"]) -> Float[Array, "*batch level"]:
        """Each atom stands at the middle of the levels it covers. Levels between two atoms are interpolated."""
        values, probabilities = self.sorted()
        middles = jnp.cumsum(probabilities, axis=-1) - probabilities / 2
        passed = jnp.sum(middles[..., None, :] <= taus.reshape(*[1] * (values.ndim - 1), -1, 1), axis=-1)
        below, above = jnp.maximum(passed - 1, 0), jnp.minimum(passed, values.shape[-1] - 1)
        left, right = (jnp.take_along_axis(middles, index, axis=-1) for index in (below, above))
        low, high = (jnp.take_along_axis(values, index, axis=-1) for index in (below, above))
        share = (jnp.broadcast_to(taus, left.shape) - left) / jnp.maximum(right - left, 1e-12)
        return jnp.minimum(low + jnp.clip(share, 0, 1) * (high - low), high)


def chosen(per_action: Float[Array, "batch action *rest"], action: Int[Array, " batch"]) -> Float[Array, "batch *rest"]:
    if per_action.shape[1] == 1:
        return per_action[:, 0]
    # A masked sum, because the gradient of a gather is a scatter, which is slow.
    is_chosen = jnp.arange(per_action.shape[1])[None, :] == action[:, None]
    return jnp.sum(jnp.where(is_chosen.reshape(is_chosen.shape + (1,) * (per_action.ndim - 2)), per_action, 0), axis=1)


def midpoints(count: int) -> Float[np.ndarray, " count"]:
    """The levels at which `count` equal atoms are nearest to a distribution."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count


def backup(reward: Float[Array, " batch"], discount: Float[Array, " batch"], following: Atoms) -> Atoms:
    """The distributional Bellman backup (Bellemare et al. 2017)."""
    return Atoms(reward[:, None] + discount[:, None] * following.values, following.probabilities)


def project(target: Atoms, grid: Float[Array, " cell"]) -> Float[Array, "batch cell"]:
    """Shares each atom's mass between its two neighbours on an even grid (Bellemare et al. 2017)."""
    position = (jnp.clip(target.values, grid[0], grid[-1]) - grid[0]) / (grid[1] - grid[0])
    return shared_out(position, target.probabilities, len(grid))
