"""Losses that fit predictions to targets."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.kernels.pair_sums import pair_sums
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


def _loss_and_gradient(
    predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold
) -> tuple[Float[Array, " batch"], PerQuantile]:
    def terms(predicted: Array, taus: Array, values: Array, probabilities: Array) -> tuple[Array, Array]:
        error = values - predicted
        weight = probabilities * jnp.where(error < 0, 1 - taus, taus)
        return weight * huber(error, kappa), -weight * _slope(error, kappa)

    loss, gradient = pair_sums(terms, (predicted, taus), tuple(target))
    return loss.sum(axis=1), gradient


@jax.custom_vjp
def _quantile_loss(
    predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold
) -> Float[Array, " batch"]:
    return _loss_and_gradient(predicted, taus, target, kappa)[0]


_quantile_loss.defvjp(_loss_and_gradient, lambda gradient, outer: (outer[:, None] * gradient, None, None, None))
