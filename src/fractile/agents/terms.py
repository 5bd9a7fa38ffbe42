"""Loss terms: each takes a context and gives named, unreduced losses."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from fractile.agents.context import Context
from fractile.agents.targets import Target
from fractile.maths.atoms import Atoms, backup, chosen
from fractile.maths.choice import greedy, soft_maximum
from fractile.maths.loss import Loss
from fractile.maths.metrics import Ksme, Mico, Pairs
from fractile.maths.regression import huber
from fractile.settings.learner import LearnerSettings

LossTerm = Callable[[Context], dict[str, Loss]]


@dataclass(frozen=True)
class TemporalDifference:
    """The head fits itself to the target. Beside an ensemble it leaves the torso alone (Nikolov et al. 2019)."""

    target: Target

    def __call__(self, context: Context) -> dict[str, Loss]:
        online = context.online
        features = online.features if online.network.ensemble is None else stop_gradient(online.features)
        target = stop_gradient(self.target(context))
        return online.network.head.losses(features, online.levels("predict"), context.batch.action, target)


def ensemble_double_q(context: Context) -> dict[str, Loss]:
    """Each member learns by double Q-learning. The torso receives the mean of their gradients."""
    batch, features = context.batch, context.online.features
    share = 1 / len(context.online_next.members)
    members = context.online.members_from(share * features + stop_gradient((1 - share) * features))

    def member_loss(values: jax.Array, selecting: jax.Array, evaluating: jax.Array) -> jax.Array:
        following = Atoms.equal(evaluating[:, :, None]).of(greedy(selecting, batch.next_mask))
        target = stop_gradient(backup(batch.reward, batch.discount, following))
        return huber(target.mean() - chosen(values, batch.action))

    losses = jax.vmap(member_loss)(members, context.online_next.members, context.target_next.members)
    return {"ensemble": Loss(losses.sum(axis=0), td=True)}


def distillation(context: Context) -> dict[str, Loss]:
    """Regresses every action's mean on the other learner's (Ostrovski et al. 2021)."""
    other = context.learner("other")
    error = stop_gradient(other.online.means() * other.reward_unit / context.reward_unit) - context.online.means()
    return {"q_regression": Loss(jnp.mean(error**2 / 2, axis=1), td=True)}


@dataclass(frozen=True)
class Conservative:
    """CQL (Kumar et al. 2020): lowers the values of legal actions, and raises that of the action in the data."""

    weight: float

    def __call__(self, context: Context) -> dict[str, Loss]:
        means, batch = context.online.means(), context.batch
        return {"cql": Loss(soft_maximum(means, batch.mask) - chosen(means, batch.action), self.weight)}


@dataclass(frozen=True)
class Representation:
    """Fits KSMe's kernel or MICo's distance, over all pairs in the batch, to its own Bellman backup."""

    metric: Ksme | Mico
    weight: float
    discount: float
    terminals: bool = False

    def __call__(self, context: Context) -> dict[str, Loss]:
        batch, following = context.batch, context.target_next.features
        discount = jnp.minimum(batch.discount[:, None], batch.discount[None, :]) if self.terminals else self.discount
        immediate = self.metric.immediate(jnp.abs(batch.reward[:, None] - batch.reward[None, :]))
        target = stop_gradient(immediate + discount * self.metric.between(Pairs.all(following, following)))
        predicted = self.metric.between(Pairs.all(context.online.features, context.target.features))
        return {"metric": Loss(huber(predicted - target), self.weight)}


def metric_for(settings: LearnerSettings) -> Ksme | Mico | None:
    beta = settings.representation_beta
    if settings.representation == "ksme":
        return Ksme(settings.similarity, settings.explicit_kernel, settings.distance, beta, settings.reward_range)
    return Mico(beta) if settings.representation == "mico" else None


def terms_for(settings: LearnerSettings, target: Target) -> list[LossTerm]:
    terms: list[LossTerm] = [distillation if settings.loss == "q_regression" else TemporalDifference(target)]
    if settings.exploration == "information" and settings.loss != "q_regression":
        terms.append(ensemble_double_q)
    if metric := metric_for(settings):
        discount = settings.gamma**settings.n_step
        terms.append(
            Representation(metric, settings.representation_weight, discount, settings.representation_terminals)
        )
    if settings.cql:
        terms.append(Conservative(settings.cql))
    return terms
