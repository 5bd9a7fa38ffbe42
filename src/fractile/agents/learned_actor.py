"""The selector for factored actions: a learned actor, and the losses that train it against the critics."""

import math
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from fractile.agents.context import Context
from fractile.agents.forward import HeadPass, Pass
from fractile.agents.selectors import Selector
from fractile.maths.action_distribution import ActionDistribution, Sample, SquashedNormal, Vectors, ordinal_logits
from fractile.maths.loss import Loss
from fractile.maths.randomness import normal
from fractile.maths.schedules import Fading, is_on
from fractile.networks.critics import ActionAsInput, Trunk
from fractile.networks.dense import Dense
from fractile.spaces.factored_actions import FactoredActions
from fractile.timestep import Action

_LEAST_LOG_STD, _MOST_LOG_STD = -6, 2
_CHOICE_ENTROPY = 0.35  # The target entropy of a categorical component, as a share of its maximum.
_DECIDED_LOG_ODDS = 2  # Beyond it a pair of values counts less, so that the actor's capacity goes to close calls.
_MOST_ALTERNATIVES = 4  # For each state. Each costs a forward pass of the critics.


class LearnedActor(Selector):
    """A distribution for each component of the action. Its gradient does not reach the torso (Yarats et al. 2021)."""

    trunk: Trunk
    output: Dense
    log_temperature: Any  # The weight of the entropy bonus, in normalised rewards.
    actions: FactoredActions = eqx.field(static=True)

    @staticmethod
    def output_sizes(actions: FactoredActions) -> list[int]:
        """The means and log stds of the ordered components, and the logits, centres and precisions of the others."""
        return [len(actions.ordered)] * 2 + [actions.mask_size] + [len(actions.choices)] * 2

    @property
    def temperature(self) -> Float[Array, ""]:
        return stop_gradient(jnp.exp(self.log_temperature))

    def distribution(self, forward: Pass, rows: int | None = None) -> ActionDistribution:
        """The action distribution at the first `rows` observations, or at all."""
        outputs, actions = self.output(self.trunk(stop_gradient(forward.features[:rows]))), self.actions
        mean, free_std, logits, *ordinal = jnp.split(outputs, np.cumsum(self.output_sizes(actions))[:-1], axis=1)
        log_std = _LEAST_LOG_STD + (_MOST_LOG_STD - _LEAST_LOG_STD) * (1 + jnp.tanh(free_std / 2 + 0.7)) / 2
        mask = None if forward.candidates is None else forward.candidates[:rows]
        squashed = SquashedNormal(mean, log_std) if mean.size else None
        return ActionDistribution(
            actions, squashed, logits + ordinal_logits(actions, *ordinal) if logits.size else None, mask
        )

    def best_action(self, forward: Pass) -> Action:
        action, behaviour = self.distribution(forward).mode(), forward.network.behaviour
        return action if behaviour is None else behaviour.within_support(forward.features, action)

    def sample(self, forward: Pass, key: Array) -> tuple[Action, Float[Array, " batch"]]:
        action, log_prob = self.draw(self.distribution(forward), key, len(forward.features))
        return action, -self.temperature * log_prob

    def draw(self, distribution: ActionDistribution, key: Array, rows: int) -> Sample:
        return distribution.sample(normal(key, (rows, self.actions.width)))

    def metrics(self, forward: Pass) -> dict[str, Array]:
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
    cloning: Fading

    def __call__(self, context: Context) -> dict[str, Loss]:
        online, rows = context.online, math.ceil(self.share * len(context.batch.action))
        actor = online.network.selector
        assert isinstance(actor, LearnedActor)
        action, log_prob = actor.draw(distribution := actor.distribution(online, rows), online.key("action"), rows)
        critics = _frozen_critics(online, action)
        sizes = sum(critic.score_sizes() for critic in critics) / len(critics)  # So that no rows drown the others.
        score = self._score(critics, sizes)
        surplus = stop_gradient(-log_prob - self._target_entropy(distribution))
        log_temperature = actor.log_temperature
        losses = {
            "actor": Loss(actor.temperature * log_prob - score),
            "entropy": Loss(surplus**2 / 2 + surplus * (log_temperature - stop_gradient(log_temperature))),
        }
        if distribution.logits is not None:
            sampled = stop_gradient((action, score))
            losses["choices"] = self._choice_loss(online, distribution, *sampled, sizes, actor.temperature)
        if is_on(self.cloning.start):
            distance = _distance_from_logs(context, distribution, rows)
            losses["cloning"] = Loss(
                distance, self.cloning(context.elapsed_steps) * stop_gradient(jnp.maximum(score.std(), 1))
            )
        return losses

    def _score(self, critics: list[HeadPass], sizes: Array | float) -> Float[Array, " batch"]:
        scores = jnp.concatenate([critic.scores() for critic in critics], axis=1)
        score = scores.min(axis=1) if self.by_lowest else scores.mean(axis=1)
        return critics[0].forward.transform.compressed(score / sizes)

    def _choice_loss(
        self,
        online: Pass,
        distribution: ActionDistribution,
        action: Vectors,
        score: Array,
        sizes: Array | float,
        temperature: Array,
    ) -> Loss:
        """Regresses the log-odds of two values of a component on the gap in their scores, over the temperature.

        That is the soft-optimal policy. It asks the critics only about real actions, where a straight-through gradient
        would read their slope between one-hot inputs, which nothing has trained.
        """
        count = min(len(distribution.actions.choices), _MOST_ALTERNATIVES)
        others = distribution.alternatives(action, online.key("alternatives"), count)
        scores = jax.vmap(lambda other: self._score(_frozen_critics(online, other), sizes))(others.action)
        log_odds = stop_gradient(others.log_odds)
        errors = temperature * log_odds - stop_gradient(scores - score[None])
        weights = others.exists / (1 + (log_odds / _DECIDED_LOG_ODDS) ** 2)
        losses = weights * (errors**2 / 2 + errors * (others.log_odds - log_odds))
        return Loss(len(distribution.actions.choices) * losses.mean(axis=0))

    def _target_entropy(self, distribution: ActionDistribution) -> Array | float:
        target = self.entropy * len(distribution.actions.ordered)
        if distribution.logits is None:
            return target
        return target + _CHOICE_ENTROPY * jnp.log(jnp.sum(distribution.log_probs > -np.inf, axis=2)).sum(axis=1)


def _frozen_critics(online: Pass, action: Vectors) -> list[HeadPass]:
    assert isinstance(online.network.critic, ActionAsInput)
    return online.network.critic.frozen_at(online, action)


def _distance_from_logs(context: Context, distribution: ActionDistribution, rows: int) -> Array:
    online, actions, logged = context.online, distribution.actions, context.batch.action[:rows]
    if online.network.behaviour is not None:  # Categorical components are masked to the support instead.
        return online.network.behaviour.distance_from_support(online.features[:rows], distribution.mode())
    distances = [actions.ordered_of(distribution.mode() - logged) ** 2]
    if distribution.logits is not None:
        is_logged = actions.by_choice(actions.one_hot(logged, jnp), False, jnp)
        distances.append(1 - jnp.sum(is_logged * jnp.exp(distribution.log_probs), axis=2))
    return jnp.concatenate(distances, axis=1)
