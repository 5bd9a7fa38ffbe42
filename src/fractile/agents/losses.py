"""From loss terms to the number that an update minimises, and to each transition's priority."""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from fractile.agents.context import Context
from fractile.agents.terms import LossTerm
from fractile.errors import FractileError, warn
from fractile.maths.loss import Loss


class Losses(NamedTuple):
    means: dict[str, Float[Array, ""]]
    total: Float[Array, ""]
    priorities: Float[Array, " batch"]  # The sum of each transition's TD losses.


def reduced(
    terms: Iterable[LossTerm], context: Context, usable: Bool[Array, " batch"] | None, td_weight: float
) -> Losses:
    """Transitions that are not `usable` have no TD loss."""
    weights = context.batch.weight
    means, total, priorities = {}, jnp.float32(0), jnp.zeros_like(weights)
    for name, loss in _named(terms, context).items():
        values = _per_transition(name, jnp.asarray(loss.values), len(weights)) if loss.td else loss.values
        values = jnp.where(usable, values, 0) if loss.td and usable is not None else values
        means[name] = jnp.mean(values)
        if isinstance(loss.weight, int | float) and loss.weight == 0:
            continue
        if loss.td:
            priorities += values
        total += td_weight * loss.weight * jnp.mean(weights * values) if loss.td else loss.weight * means[name]
    if usable is not None:
        # Give them the mean priority. The highest would crowd the batches, and the lowest would never be sampled.
        typical = jnp.where(usable.any(), priorities.sum() / jnp.maximum(usable.sum(), 1), 1)
        priorities = jnp.where(usable, priorities, typical)
    return Losses(means, total, priorities)


def _named(terms: Iterable[LossTerm], context: Context) -> dict[str, Loss]:
    losses: dict[str, Loss] = {}
    for term in terms:
        named = term(context)
        if not isinstance(named, dict) or not all(isinstance(loss, Loss) for loss in named.values()):
            raise FractileError('A loss term must return a dict such as {"my_loss": fractile.parts.Loss(values)}.')
        if repeated := named.keys() & {"total", *losses}:
            raise FractileError(f"Two losses are named {repeated.pop()!r}. Rename one of them.")
        losses |= named
    return losses


def _per_transition(name: str, values: Array, batch: int) -> Float[Array, " batch"]:
    """Further axes, such as the second of (batch, 1), are averaged. They would broadcast against the weights."""
    if values.shape == (batch,):
        return values
    if batch in values.shape:
        return jnp.moveaxis(values, values.shape.index(batch), 0).reshape(batch, -1).mean(axis=1)
    problem = (
        f"The loss {name!r} has td=True and the shape {values.shape}, and not one value for each of {batch} transitions"
    )
    if values.size != 1:
        raise FractileError(f"{problem}. Give it the shape ({batch},).")
    warn(f"{problem}. So importance weights and priorities cannot tell them apart. Leave it unreduced.")
    return jnp.broadcast_to(values.reshape(()), (batch,))
