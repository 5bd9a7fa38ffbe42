"""What continuous actions add to a network: critics that take the action, and a learned actor."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.maths.squashed import SquashedNormal
from fractile.networks.architecture import Role, in_role
from fractile.networks.dense import Dense
from fractile.networks.heads import Head
from fractile.networks.torsos import Features

_LOG_SPREADS = -6, 2


class Trunk(eqx.Module):
    """Dense layers on the torso's features and, in a critic, the action."""

    dense: tuple[Dense, ...]

    def __call__(self, *inputs: Float[Array, "batch _input"]) -> Features:
        features = jnp.concatenate(inputs, axis=1)
        for layer in self.dense:
            features = layer(features, relu=True)
        return features


class Critic(eqx.Module):
    """Its head has one action, which is the one that the trunk was given."""

    trunk: Trunk
    head: Head


class LearnedActor(eqx.Module):
    trunk: Trunk
    output: Dense
    log_temperature: Any  # Of the entropy bonus, in rewards as learned.

    def __call__(self, features: Features) -> SquashedNormal:
        mean, spread = jnp.split(self.output(self.trunk(features)), 2, axis=1)
        low, high = _LOG_SPREADS
        return SquashedNormal(mean, low + (high - low) * (1 + jnp.tanh(spread / 2 + 0.7)) / 2)


class Control(eqx.Module):
    """The critics guide the actor, so their values hold its entropy bonus and their own pessimism."""

    critics: tuple[Critic, ...]
    actor: LearnedActor = in_role(Role.ACTOR)
