"""Losses that fit predictions to targets."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.kernels.clipping import quick_clip
from fractile.kernels.pair_sums import pair_sums
from fractile.maths.atoms import Atoms

PerQuantile = Float[Array, "batch quantile"]
Threshold = Float[Array, ""] | float


def _width(kappa: Threshold) -> Float[Array, ""]:
    return jnp.maximum(kappa, 1e-20)  # Huber's loss with so small a kappa is the absolute error.


def _held(error: Float[Array, "*shape"], width: Threshold) -> Float[Array, "*shape"]:
    """The derivative of Huber's loss."""
    return quick_clip(error, -width, width)


def huber(error: Float[Array, "*shape"], kappa: Threshold = 1.0) -> Float[Array, "*shape"]:
    """Huber's loss divided by kappa, which is the form that tends to |error| as kappa goes to 0."""
    held = lax.stop_gradient(_held(error, _width(kappa)))
    return held / _width(kappa) * (error - held / 2)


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
    width = _width(kappa)

    def terms(predicted: Array, tilts: Array, values: Array, shares: Array) -> tuple[Array, Array]:
        """The level's weight is (1 + tilt) / 2 above the prediction, and (1 - tilt) / 2 below it."""
        error = values - predicted
        held = _held(error, width)
        pull = shares * (held + tilts * jnp.abs(held))
        return pull * (error - held / 2), pull

    loss, pull = pair_sums(terms, (predicted, 2 * taus - 1), (target.values, target.probabilities / (2 * width)))
    return loss.sum(axis=1), -pull


@jax.custom_vjp
def _quantile_loss(
    predicted: PerQuantile, taus: PerQuantile, target: Atoms, kappa: Threshold
) -> Float[Array, " batch"]:
    return _loss_and_gradient(predicted, taus, target, kappa)[0]


_quantile_loss.defvjp(_loss_and_gradient, lambda gradient, outer: (outer[:, None] * gradient, None, None, None))
