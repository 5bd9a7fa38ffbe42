"""Loss terms: each takes a context and gives named, unreduced losses."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from fractile.agents.context import Context
from fractile.agents.forward import MemberPass
from fractile.agents.targets import Target
from fractile.maths.atoms import chosen
from fractile.maths.choice import Scores, soft_maximum
from fractile.maths.loss import Loss
from fractile.maths.metrics import Ksme, Mico, Pairs
from fractile.maths.regression import huber
from fractile.maths.schedules import Fading
from fractile.networks.heads import ScalarHead

LossTerm = Callable[[Context], dict[str, Loss]]


def temporal_difference(context: Context) -> dict[str, Loss]:
    """The TD loss of each critic. With an exploration ensemble it does not train the torso (Nikolov et al. 2019)."""
    (critics, index), each = context.online.critics(context.batch.action), []
    for critic in critics:
        features = critic.features if context.online.network.ensemble is None else stop_gradient(critic.features)
        each.append(critic.head.losses(features, critic.levels("predict"), index, context.target_atoms))
    return {
        name: loss._replace(values=functools.reduce(jnp.add, [own[name].values for own in each]))
        for name, loss in each[0].items()
    }


def selector_losses(context: Context) -> dict[str, Loss]:
    return context.online.network.selector.losses(context)


@dataclass(frozen=True)
class EnsembleDifference:
    """Each member fits the target that its own values give. The torso receives the mean of their gradients."""

    target: Target

    def __call__(self, context: Context) -> dict[str, Loss]:
        passes = {name: getattr(context, name) for name in ("online", "online_next", "target", "target_next")}
        network, features, share = context.online.network, context.online.features, 1 / len(context.online.members)
        members = network.members(context.online.obs, share * features + stop_gradient((1 - share) * features))

        def member_loss(values: Scores, by_pass: dict[str, Scores]) -> jax.Array:
            own: dict[str, Any] = {name: MemberPass(whole, by_pass[name]) for name, whole in passes.items()}
            target = stop_gradient(self.target(replace(context, **own)))
            return cast(ScalarHead, network.ensemble).fit(values, context.batch.action, target)

        losses = jax.vmap(member_loss)(members, {name: whole.members for name, whole in passes.items()})
        return {"ensemble": Loss(losses.sum(axis=0), td=True)}


def distillation(context: Context) -> dict[str, Loss]:
    """Regresses each listed action's mean, or else the logged one's, on the other learner's (Ostrovski et al. 2021)."""
    other = context.other or context
    theirs, ours = (own.online.evaluating(context.batch.action).means() for own in (other, context))
    means = stop_gradient(theirs * other.reward_unit / context.reward_unit), ours
    error = jnp.subtract(*map(context.online.transform.compressed, means))
    return {"q_regression": Loss(jnp.mean(error**2 / 2, axis=1), td=True)}


@dataclass(frozen=True)
class Conservative:
    """CQL (Kumar et al. 2020): lowers the values of legal actions, and raises that of the action in the data."""

    weight: Fading
    temperature: float = 1.0

    def __call__(self, context: Context) -> dict[str, Loss]:
        online, batch = context.online, context.batch
        values = [
            online.transform.compressed(online.means()),
            *(critic.outlook.location for critic in online.listed if critic.utility),
        ]
        penalties = [soft_maximum(own, batch.mask, self.temperature) - chosen(own, batch.action) for own in values]
        return {"cql": Loss(functools.reduce(jnp.add, penalties), self.weight(context.elapsed_steps))}


def behaviour_cloning(context: Context) -> dict[str, Loss]:
    """Trains the behaviour model. The importance weights undo the bias of prioritised sampling."""
    online, batch = context.online, context.batch
    assert online.network.behaviour is not None
    losses = online.network.behaviour.negative_log_likelihood(online.features, batch.action, batch.mask)
    return {"behaviour": Loss(batch.weight * losses)}


def time_left(context: Context) -> dict[str, Loss]:
    online, age = context.online, context.batch.age
    assert online.network.offset is not None and age is not None
    return {"time_left": Loss(online.network.offset.errors(online.features, age) ** 2 / 2)}


@dataclass(frozen=True)
class Representation:
    """Fits KSMe's kernel or MICo's distance, over all pairs in the batch, to its own Bellman backup."""

    metric: Ksme | Mico
    weight: float
    discount: float
    terminals: bool = False

    def __call__(self, context: Context) -> dict[str, Loss]:
        batch, following = context.batch, context.target_next.features
        # Each n-step return has its own length. Unless terminals count, one that hit a terminal gets the full length.
        own = batch.discount if self.terminals else jnp.where(batch.discount > 0, batch.discount, self.discount)
        discount = jnp.minimum(own[:, None], own[None, :])
        immediate = self.metric.immediate(jnp.abs(batch.reward[:, None] - batch.reward[None, :]))
        target = stop_gradient(immediate + discount * self.metric.between(Pairs.all(following, following)))
        predicted = self.metric.between(Pairs.all(context.online.features, context.target.features))
        return {"metric": Loss(huber(predicted - target), self.weight)}
