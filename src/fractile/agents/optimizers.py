"""Optimisers: the built-in ones with their schedule, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fractile.maths.schedules import linear
from fractile.networks.network import Params
from fractile.settings.learner import LearnerSettings


def scale_by_adam(epsilon: float) -> optax.GradientTransformation:
    """Optax's Adam, with the bias corrections moved into two scalars, which saves two divisions a weight."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = state.count + 1
        mu = jax.tree.map(lambda moment, gradient: 0.9 * moment + 0.1 * gradient, state.mu, gradients)
        nu = jax.tree.map(lambda moment, gradient: 0.999 * moment + 0.001 * gradient * gradient, state.nu, gradients)
        first, second = 1 / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
        steps = jax.tree.map(lambda mu, nu: first * mu / (second * jnp.sqrt(nu) + epsilon), mu, nu)
        return steps, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


@dataclass(frozen=True)
class Optimizer:
    """`rate` gives the learning rate from the steps since warm-up. The user's own optimiser has its rate inside."""

    transformation: optax.GradientTransformation
    rate: Callable[[Any], Any] | None = None
    max_gradient_norm: float = 0.0

    def step(self, params: Params, gradients: Params, state: Any, elapsed_steps: Array) -> tuple[Params, Any]:
        if self.max_gradient_norm:
            gradients, _ = optax.clip_by_global_norm(self.max_gradient_norm).update(gradients, optax.EmptyState())
        updates, state = self.transformation.update(gradients, state, params)
        factor = 1 if self.rate is None else -self.rate(elapsed_steps)
        return jax.tree.map(lambda param, update: param + factor * update, params, updates), state


def value_optimizer(settings: LearnerSettings) -> Optimizer:
    epsilon, rate = settings.optimizer_epsilon, settings.learning_rate
    final = rate * settings.learning_rate_decay if settings.learning_rate_decay_steps else rate
    return Optimizer(
        scale_by_adam(epsilon) if settings.optimizer == "adam" else optax.scale_by_stddev(decay=0.95, eps=epsilon),
        partial(linear, rate, final, settings.learning_rate_decay_steps),
        settings.max_gradient_norm,
    )


def fraction_optimizer(settings: LearnerSettings) -> Optimizer:
    return Optimizer(optax.scale_by_rms(0.95, 1e-5, eps_in_sqrt=False), lambda _: settings.fraction_learning_rate)
