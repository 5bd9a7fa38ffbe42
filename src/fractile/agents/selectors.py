"""Selectors: how a network chooses its action, in play and for a bootstrap target."""

import abc
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from fractile.maths.action_distribution import ActionDistribution, Sample, SquashedNormal
from fractile.maths.choice import greedy, normalized_variance
from fractile.maths.loss import Loss
from fractile.maths.randomness import normal
from fractile.maths.schedules import is_on
from fractile.networks.critics import ActionAsInput, Trunk
from fractile.networks.dense import Dense
from fractile.spaces.factored_actions import FactoredActions
from fractile.timestep import Action

if TYPE_CHECKING:
    from fractile.agents.context import Context
    from fractile.agents.forward import Pass

_LOG_STD_RANGE = -6, 2
_CHOICE_ENTROPY = 0.25  # The target entropy of a categorical component, as a share of its maximum.


class Selector(eqx.Module):
    """A new selector needs only `best_action`. Its arrays are trained by its `losses`, and have no target copy."""

    @abc.abstractmethod
    def best_action(self, forward: "Pass") -> Action:
        """The policy's action at each observation. It must be deterministic, and among `forward.candidates`."""

    def sample(self, forward: "Pass", key: Array) -> tuple[Action, Float[Array, " batch"] | None]:
        """The action that a target bootstraps from, and any bonus that is added to its value."""
        return self.best_action(forward), None

    def losses(self, context: "Context") -> dict[str, Loss]:
        return {}

    def metrics(self, forward: "Pass") -> dict[str, Array]:
        """Values for the log."""
        return {}


class Greedy(Selector):
    """The candidate with the highest score, where all actions can be listed."""

    def best_action(self, forward: "Pass") -> Action:
        return greedy(forward.scores(), forward.candidates)

    def metrics(self, forward: "Pass") -> dict[str, Array]:
        return {"normalized_variance": normalized_variance(forward.atoms().variance(), forward.mask)}


class LearnedActor(Selector):
    """A distribution for each component of the action. Its gradient does not reach the torso (Yarats et al. 2021)."""

    trunk: Trunk
    output: Dense
    log_temperature: Any  # The weight of the entropy bonus, in normalised rewards.
    actions: FactoredActions = eqx.field(static=True)

    @property
    def temperature(self) -> Float[Array, ""]:
        return stop_gradient(jnp.exp(self.log_temperature))

    def distribution(self, forward: "Pass", rows: int | None = None) -> ActionDistribution:
        """The action distribution at the first `rows` observations, or at all."""
        outputs, ordered = self.output(self.trunk(stop_gradient(forward.features[:rows]))), len(self.actions.ordered)
        (mean, spread, logits), (low, high) = jnp.split(outputs, [ordered, 2 * ordered], axis=1), _LOG_STD_RANGE
        squashed = SquashedNormal(mean, low + (high - low) * (1 + jnp.tanh(spread / 2 + 0.7)) / 2) if ordered else None
        mask = None if forward.candidates is None else forward.candidates[:rows]
        return ActionDistribution(self.actions, squashed, logits if logits.size else None, mask)

    def best_action(self, forward: "Pass") -> Action:
        action, behaviour = self.distribution(forward).mode(), forward.network.behaviour
        return action if behaviour is None else behaviour.within_support(forward.features, action)

    def sample(self, forward: "Pass", key: Array) -> tuple[Action, Float[Array, " batch"]]:
        action, log_prob, _ = self.draw(self.distribution(forward), key, len(forward.features))
        return action, -self.temperature * log_prob

    def draw(self, distribution: ActionDistribution, key: Array, rows: int) -> Sample:
        return distribution.sample(normal(key, (rows, self.actions.width)))

    def metrics(self, forward: "Pass") -> dict[str, Array]:
        log_prob = self.draw(self.distribution(forward), forward.key("action"), len(forward.features)).log_prob
        return {"temperature": self.temperature * forward.network.scales.reward_unit(), "entropy": -log_prob.mean()}


@dataclass(frozen=True)
class ActorObjective:
    """Raises the critics' score of a learned actor's samples, and tunes its temperature (Haarnoja et al. 2018).

    Cloning keeps the actor within the support of a dataset's behaviour, or without a model of it near the logged
    actions (Fujimoto and Gu 2021). Its weight follows the values' spread, which an offset in the rewards leaves alone.
    """

    share: float  # The share of each batch that the actor trains on.
    entropy: float  # The target for each ordered component.
    by_lowest: bool  # Take the minimum over critics, as SAC does, in place of the mean.
    cloning: float = 0.0

    def __call__(self, context: "Context") -> dict[str, Loss]:
        online, rows = context.online, math.ceil(self.share * len(context.batch.action))
        actor, critic = online.network.selector, online.network.critic
        assert isinstance(actor, LearnedActor) and isinstance(critic, ActionAsInput)
        _, log_prob, encoded = actor.draw(distribution := actor.distribution(online, rows), online.key("action"), rows)
        scores = jnp.concatenate([member.scores() for member in critic.frozen_at(online, encoded)], axis=1)
        score = online.transform.compressed(scores.min(axis=1) if self.by_lowest else scores.mean(axis=1))
        surplus = stop_gradient(-log_prob - self._target_entropy(distribution))
        log_temperature = actor.log_temperature
        losses = {
            "actor": Loss(actor.temperature * log_prob - score),
            "entropy": Loss(surplus**2 / 2 + surplus * (log_temperature - stop_gradient(log_temperature))),
        }
        if is_on(self.cloning):
            distance = _distance_from_logs(context, distribution, rows)
            losses["cloning"] = Loss(distance, self.cloning * stop_gradient(jnp.maximum(score.std(), 1)))
        return losses

    def _target_entropy(self, distribution: ActionDistribution) -> Array | float:
        target = self.entropy * len(distribution.actions.ordered)
        if distribution.logits is None:
            return target
        return target + _CHOICE_ENTROPY * jnp.log(jnp.sum(distribution.log_probs > -np.inf, axis=2)).sum(axis=1)


def _distance_from_logs(context: "Context", distribution: ActionDistribution, rows: int) -> Array:
    online, actions, logged = context.online, distribution.actions, context.batch.action[:rows]
    if online.network.behaviour is not None:  # Categorical components are masked to the support instead.
        return online.network.behaviour.distance_from_support(online.features[:rows], distribution.mode())
    distances = [actions.ordered_of(distribution.mode() - logged) ** 2]
    if distribution.logits is not None:
        is_logged = actions.by_choice(actions.one_hot(logged, jnp), False, jnp)
        distances.append(1 - jnp.sum(is_logged * jnp.exp(distribution.log_probs), axis=2))
    return jnp.concatenate(distances, axis=1)
