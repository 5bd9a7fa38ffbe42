"""Selectors: how a network chooses its action, in play and for a bootstrap target."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from fractile.maths.action_distribution import ActionDistribution, Sample, SquashedNormal, ordinal_logits
from fractile.maths.choice import greedy, normalized_variance
from fractile.maths.loss import Loss
from fractile.maths.randomness import normal
from fractile.networks.critics import Trunk
from fractile.networks.dense import Dense
from fractile.spaces.factored_actions import FactoredActions
from fractile.timestep import Action

if TYPE_CHECKING:
    from fractile.agents.context import Context
    from fractile.agents.forward import Pass

_LEAST_LOG_STD, _MOST_LOG_STD = -6, 2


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

    @staticmethod
    def output_sizes(actions: FactoredActions) -> list[int]:
        """The means and log stds of the ordered components, and the logits, centres and precisions of the others."""
        return [len(actions.ordered)] * 2 + [actions.mask_size] + [len(actions.choices)] * 2

    @property
    def temperature(self) -> Float[Array, ""]:
        return stop_gradient(jnp.exp(self.log_temperature))

    def distribution(self, forward: "Pass", rows: int | None = None) -> ActionDistribution:
        """The action distribution at the first `rows` observations, or at all."""
        outputs, actions = self.output(self.trunk(stop_gradient(forward.features[:rows]))), self.actions
        mean, free_std, logits, *ordinal = jnp.split(outputs, np.cumsum(self.output_sizes(actions))[:-1], axis=1)
        log_std = _LEAST_LOG_STD + (_MOST_LOG_STD - _LEAST_LOG_STD) * (1 + jnp.tanh(free_std / 2 + 0.7)) / 2
        mask = None if forward.candidates is None else forward.candidates[:rows]
        squashed = SquashedNormal(mean, log_std) if mean.size else None
        return ActionDistribution(
            actions, squashed, logits + ordinal_logits(actions, *ordinal) if logits.size else None, mask
        )

    def best_action(self, forward: "Pass") -> Action:
        action, behaviour = self.distribution(forward).mode(), forward.network.behaviour
        return action if behaviour is None else behaviour.within_support(forward.features, action)

    def sample(self, forward: "Pass", key: Array) -> tuple[Action, Float[Array, " batch"]]:
        action, log_prob = self.draw(self.distribution(forward), key, len(forward.features))
        return action, -self.temperature * log_prob

    def draw(self, distribution: ActionDistribution, key: Array, rows: int) -> Sample:
        return distribution.sample(normal(key, (rows, self.actions.width)))

    def metrics(self, forward: "Pass") -> dict[str, Array]:
        log_prob = self.draw(self.distribution(forward), forward.key("action"), len(forward.features)).log_prob
        return {"temperature": self.temperature * forward.network.scales.reward_unit(), "entropy": -log_prob.mean()}
