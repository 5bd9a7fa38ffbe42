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
from fractile.networks.behaviour import GaussianBehaviour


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

    Cloning keeps the actor within the support of a dataset's behaviour, or without a model of it near the logged
    actions (Fujimoto and Gu 2021). Its weight follows the values' spread, which an offset in the rewards leaves alone.
    """

    share: float  # Of the batch.
    entropy: float  # For each dimension.
    by_lowest: bool  # Critics that have one atom each show their doubt only by their disagreement.
    cloning: float = 0.0

    def __call__(self, context: Context) -> dict[str, Loss]:
        online, rows = cast(ControlPass, context.online), math.ceil(self.share * len(context.batch.action))
        action, log_density = online.drawn(choice := online.choice(rows))
        scores = jnp.concatenate([critic.scores() for critic in online.critics(action, held=True)], axis=1)
        score = online.transform.compressed(scores.min(axis=1) if self.by_lowest else scores.mean(axis=1))
        surplus = stop_gradient(-log_density - self.entropy * action.shape[1])
        log_temperature = online.control.actor.log_temperature
        losses = {
            "actor": Loss(online.temperature * log_density - score),
            "entropy": Loss(surplus**2 / 2 + surplus * (log_temperature - stop_gradient(log_temperature))),
        }
        if is_on(self.cloning):
            if isinstance(behaviour := online.network.behaviour, GaussianBehaviour):
                distance = behaviour.distance_from_support(online.features[:rows], choice.median())
            else:
                distance = (choice.median() - context.batch.action[:rows]) ** 2
            losses["cloning"] = Loss(distance, self.cloning * stop_gradient(jnp.maximum(score.std(), 1)))
        return losses


def _atoms(critic: Pass) -> Atoms:
    return Atoms(*(array[:, 0] for array in critic.atoms("target")))


def _fitted(critic: Pass, target: Atoms) -> dict[str, Loss]:
    only: Array = jnp.zeros(len(target.values), jnp.int32)
    return critic.head.losses(critic.features, critic.levels("predict"), only, target)
