"""The target and the loss terms for continuous actions (Haarnoja et al. 2018; Kuznetsov et al. 2020)."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import cast

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from fractile.agents.context import Context
from fractile.agents.control_pass import ControlPass
from fractile.agents.forward import Pass
from fractile.agents.targets import Target
from fractile.maths.atoms import Atoms
from fractile.maths.loss import Loss
from fractile.maths.schedules import is_on
from fractile.maths.truncation import pooled, truncated


@dataclass(frozen=True)
class SoftBootstrap(Target):
    """The critics' pooled atoms at an action that the actor draws, without their top share, and with a bonus."""

    dropped_share: float

    def __call__(self, context: Context) -> Atoms:
        following, target = cast(ControlPass, context.online_next), cast(ControlPass, context.target_next)
        action, log_density = following.drawn(following.choice())
        values, probabilities = truncated(pooled(list(map(_atoms, target.critics(action)))), self.dropped_share)
        return context.backup(Atoms(values - following.temperature * log_density[:, None], probabilities))


def critic_difference(context: Context) -> dict[str, Loss]:
    """Every critic fits itself to the one target."""
    critics = cast(ControlPass, context.online).critics(context.batch.action)
    each = [_fitted(critic, context.target_atoms) for critic in critics]
    return {
        name: loss._replace(values=reduce(jnp.add, [own[name].values for own in each]))
        for name, loss in each[0].items()
    }


@dataclass(frozen=True)
class ActorObjective:
    """Raises the critics' score of the actor's draws, and moves the temperature towards a wanted entropy.

    Cloning keeps the actor near the actions in the data. It is weighed by the values' size (Fujimoto and Gu 2021).
    """

    share: float  # Of the batch.
    entropy: float  # For each dimension.
    by_lowest: bool  # Critics that have one atom each show their doubt only by their disagreement.
    cloning: float = 0.0

    def __call__(self, context: Context) -> dict[str, Loss]:
        online, rows = cast(ControlPass, context.online), math.ceil(self.share * len(context.batch.action))
        action, log_density = online.drawn(choice := online.choice(rows))
        scores = jnp.concatenate([critic.scores() for critic in online.critics(action, held=True)], axis=1)
        score = scores.min(axis=1) if self.by_lowest else scores.mean(axis=1)
        surplus = stop_gradient(-log_density - self.entropy * action.shape[1])
        log_temperature = online.control.actor.log_temperature
        losses = {
            "actor": Loss(online.temperature * log_density - score),
            "entropy": Loss(surplus**2 / 2 + surplus * (log_temperature - stop_gradient(log_temperature))),
        }
        if is_on(self.cloning):
            distance = (choice.median() - context.batch.action[:rows]) ** 2
            losses["cloning"] = Loss(distance, self.cloning * stop_gradient(jnp.abs(score).mean()))
        return losses


def _atoms(critic: Pass) -> Atoms:
    return Atoms(*(array[:, 0] for array in critic.atoms("target")))


def _fitted(critic: Pass, target: Atoms) -> dict[str, Loss]:
    only: Array = jnp.zeros(len(target.values), jnp.int32)
    return critic.network.head.losses(critic.features, critic.levels("predict"), only, target)
