"""Adam's scaling of the gradients. The reference is `optax.scale_by_adam`."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def scale_by_adam(epsilon: float) -> optax.GradientTransformation:
    """Optax's Adam, with the bias corrections moved into two scalars, which saves two divisions a weight."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = state.count + 1
        mu = jax.tree.map(lambda moment, gradient: 0.9 * moment + 0.1 * gradient, state.mu, gradients)
        nu = jax.tree.map(lambda moment, part: 0.999 * moment + 0.001 * part * jnp.conj(part), state.nu, gradients)
        first, second = 1 / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
        steps = jax.tree.map(lambda mu, nu: first * mu / (second * jnp.sqrt(nu) + epsilon), mu, nu)
        return steps, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)
