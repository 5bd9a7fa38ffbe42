"""Losses that fit predictions to targets."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.maths.atoms import Atoms

PerQuantile = Float[Array, "batch quantile"]
Threshold = Float[Array, ""] | float


def _slope(error: Float[Array, "*shape"], kappa: Threshold) -> Float[Array, "*shape"]:
    return jnp.clip(error * (1 / jnp.maximum(kappa, 1e-20)), -1, 1)  # At 0 it is the sign.


def huber(error: Float[Array, "*shape"], kappa: Threshold = 1.0) -> Float[Array, "*shape"]:
    """Huber's loss divided by kappa, which is the form that tends to |error| as kappa goes to 0."""
    slope = lax.stop_gradient(_slope(error, kappa))
    return slope * (error - kappa / 2 * slope)


def quantile_loss(
    predicted: PerQuantile, taus: Float[Array, "#batch quantile"], target: Atoms, kappa: Threshold
) -> Float[Array, " batch"]:
    """Quantile regression (Dabney et al. 2018): a sum over predictions of the weighted mean over target atoms.

    Only `predicted` receives a gradient.
    """
    taus, target = lax.stop_gradient((jnp.broadcast_to(taus, predicted.shape), target))
    return _quantile_loss(predicted, taus, target, jnp.float32(kappa))


def _terms(
    predicted: Float[Array, "*shape"], taus: Float[Array, "*#shape"], atom: Atoms, kappa: Threshold
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """One target atom's share of the loss and of its gradient."""
    error = atom.values - predicted
    weight = atom.probabilities * jnp.where(error < 0, 1 - taus, taus)
    return weight * huber(error, kappa), -weight * _slope(error, kappa)


def _sums_by_loop(predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold) -> tuple[Array, Array]:
    """For a CPU: never builds the array of all pairs. `docs/speed.md` has the gain."""

    def add(sums: tuple[Array, Array], atom: Atoms) -> tuple[tuple[Array, Array], None]:
        loss, gradient = _terms(predicted, taus, atom, kappa)
        return (sums[0] + loss, sums[1] + gradient), None

    by_atom = Atoms(target.values.T[:, :, None], target.probabilities.T[:, :, None])
    return lax.scan(add, (jnp.zeros_like(predicted),) * 2, by_atom, unroll=8)[0]


def _sums_at_once(predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold) -> tuple[Array, Array]:
    """For a GPU, where every turn of a loop is a kernel launch."""
    pairs = Atoms(target.values[:, None, :], target.probabilities[:, None, :])
    loss, gradient = _terms(predicted[:, :, None], taus[:, :, None], pairs, kappa)
    return loss.sum(axis=2), gradient.sum(axis=2)


def _loss_and_gradient(
    predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold
) -> tuple[Float[Array, " batch"], PerQuantile]:
    loss, gradient = lax.platform_dependent(predicted, taus, target, kappa, cpu=_sums_by_loop, default=_sums_at_once)
    return loss.sum(axis=1), gradient


@jax.custom_vjp
def _quantile_loss(
    predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold
) -> Float[Array, " batch"]:
    return _loss_and_gradient(predicted, taus, target, kappa)[0]


_quantile_loss.defvjp(_loss_and_gradient, lambda gradient, outer: (outer[:, None] * gradient, None, None, None))
