"""An Optax optimiser, with a learning rate that follows the environment's steps."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fractile.maths.schedules import Count, Linear, is_on
from fractile.networks.architecture import Params


@dataclass(frozen=True)
class Optimizer:
    """A user's own optimiser has no `rate`, since that is inside its transformation."""

    transformation: optax.GradientTransformation
    rate: Linear | None = None
    max_gradient_norm: float = 0.0
    weight_decay: float = 0.0

    def step(
        self,
        params: Params,
        gradients: Params,
        state: optax.OptState,
        elapsed_steps: Count,
        loss: Array,
        loss_at: Callable[[Params], Array],
    ) -> tuple[Params, optax.OptState]:
        """`loss` and `loss_at` are for the optimisers that ask for them, such as a line search."""
        gradients = jax.tree.map(
            jnp.conj, gradients
        )  # For complex weights, the direction of ascent is the conjugate of JAX's gradient.
        if is_on(self.max_gradient_norm):
            gradients, _ = optax.clip_by_global_norm(self.max_gradient_norm).update(gradients, optax.EmptyState())
        update = optax.with_extra_args_support(self.transformation).update
        updates, state = update(gradients, state, params, value=loss, grad=gradients, value_fn=loss_at)
        if is_on(self.weight_decay):
            decayed = {name: array for name, array in params.items() if array.ndim > 1}
            updates = updates | {name: updates[name] + self.weight_decay * array for name, array in decayed.items()}  # type: ignore[operator, index, call-overload]
        factor = 1 if self.rate is None else -self.rate(elapsed_steps)
        return optax.apply_updates(params, jax.tree.map(lambda update: factor * update, updates)), state  # type: ignore[return-value]
