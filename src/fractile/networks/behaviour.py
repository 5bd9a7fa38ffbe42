"""A model of the behaviour policy that made a dataset, and the actions that it supports."""

import abc
import math
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Bool, Float

from fractile.maths.action_distribution import Vectors, masked_logits
from fractile.maths.atoms import chosen
from fractile.maths.choice import Mask, best_score, legal_only, soft_maximum
from fractile.networks.action_ranges import ActionRanges
from fractile.networks.architecture import Role, in_role, untrained
from fractile.networks.coverage import Coverage
from fractile.networks.critics import Trunk
from fractile.networks.dense import Dense
from fractile.networks.torsos import Features
from fractile.spaces.factored_actions import FactoredActions
from fractile.timestep import Action, Leaves

_LEAST_STD = 0.004  # Of actions from -1 to 1. A rule that never varied would otherwise have an infinite density.
_MOST_STD = 2  # As a multiple of the typical std. A wider fit is usually the model's error.
_STD_RATE = 0.05
_LEAST_VISITS = 4  # The pseudo-count that a rare action needs in a state.
_LEAST_SHARE = 0.003  # Smaller probabilities are within the model's error.


class Behaviour(eqx.Module):
    """An action is supported where it is at least `support` times as likely as the likeliest (Fujimoto et al. 2019)."""

    trunk: Trunk
    output: Dense
    support: float = eqx.field(static=True)

    def outputs(self, features: Features) -> Float[Array, "batch output"]:
        return self.output(self.trunk(features))

    @abc.abstractmethod
    def negative_log_likelihood(self, features: Features, action: Action, mask: Mask) -> Float[Array, " batch"]: ...

    def errors(self, features: Features, action: Action, mask: Mask) -> Float[Array, " batch"]:
        """The model's error on each logged action: 0 for a confident and correct prediction."""
        return self.negative_log_likelihood(features, action, mask)

    @abc.abstractmethod
    def observed(self, features: Features) -> "Behaviour": ...

    @abc.abstractmethod
    def supported(self, stacks: Leaves, features: Features, mask: Mask) -> Mask:
        """The mask of supported discrete actions. It always keeps at least one legal action."""

    def distance_from_support(self, features: Features, action: Action) -> Float[Array, " batch"]:
        """How far the ordered components lie outside the support, in stds. Only the action gets a gradient."""
        return jnp.zeros(len(action))

    def within_support(self, features: Features, action: Action) -> Action:
        """Moves the ordered components towards the logged mean until they are supported."""
        return action


class DiscreteBehaviour(Behaviour):
    """Its outputs are logits. A rarer action is supported too, in a state that the dataset covers well enough.

    Far from the logged states, neither the values nor this model's small chances mean anything.
    """

    coverage: Coverage = untrained()
    ranges: ActionRanges | None = in_role(Role.SCALES)

    def observed(self, features: Features) -> Behaviour:
        return replace(self, coverage=self.coverage.observed(features))

    def negative_log_likelihood(self, features: Features, action: Action, mask: Mask) -> Float[Array, " batch"]:
        logits = self.outputs(features)
        return soft_maximum(logits, mask) - chosen(logits, action)

    def supported(self, stacks: Leaves, features: Features, mask: Mask) -> Bool[Array, "batch action"]:
        logits = legal_only(self.outputs(features), mask)
        share = jnp.minimum(jnp.maximum(_LEAST_VISITS * self.coverage.leverage(features), _LEAST_SHARE), self.support)
        likely = logits >= (best_score(logits, None) + jnp.log(share))[:, None]
        if self.ranges is None:
            return likely
        in_range = likely & self.ranges.holds(stacks)
        return jnp.where(jnp.any(in_range, axis=1, keepdims=True), in_range, likely)


class FactoredBehaviour(Behaviour):
    """Its outputs give a normal for the ordered components, whose support is an ellipsoid, and each choice's logits."""

    actions: FactoredActions = eqx.field(static=True)
    typical_log_std: Any = untrained()

    def observed(self, features: Features) -> Behaviour:
        change = jnp.log(self._moments(features)[1]).mean(axis=0) - self.typical_log_std
        return replace(self, typical_log_std=self.typical_log_std + _STD_RATE * change)

    def negative_log_likelihood(self, features: Features, action: Vectors, mask: Mask) -> Float[Array, " batch"]:
        """Beta-NLL: weighted by the variance, so that well-fitted states do not dominate (Seitzer et al. 2022)."""
        (mean, std), ordered = self._moments(features), self.actions.ordered_of(action)
        of_ordered = stop_gradient(std**2) * (((ordered - mean) / std) ** 2 / 2 + jnp.log(std))
        return jnp.concatenate([of_ordered, *self._of_choices(features, action, mask)], axis=1).sum(axis=1)

    def errors(self, features: Features, action: Vectors, mask: Mask) -> Float[Array, " batch"]:
        of_ordered = jnp.abs(self.actions.ordered_of(action) - self._moments(features)[0])
        return jnp.concatenate([of_ordered, *self._of_choices(features, action, mask)], axis=1).mean(axis=1)

    def supported(self, stacks: Leaves, features: Features, mask: Mask) -> Mask:
        if not self.actions.mask_size:
            return mask
        logits = self._logits(features, mask)
        return self.actions.flags_of(logits >= logits.max(axis=2, keepdims=True) + math.log(self.support))

    def distance_from_support(self, features: Features, action: Vectors) -> Float[Array, " batch"]:
        return jax.nn.relu(self._distance(features, action)[1] - self._radius)

    def within_support(self, features: Features, action: Vectors) -> Vectors:
        if not len(self.actions.ordered):
            return action
        (mean, distance), ordered = self._distance(features, action), self.actions.ordered_of(action)
        ordered = jnp.clip(mean + (ordered - mean) * jnp.minimum(self._radius / distance, 1)[:, None], -1, 1)
        return self.actions.assembled(ordered, self.actions.indices(action, jnp), jnp)

    @property
    def _radius(self) -> float:
        return math.sqrt(-2 * math.log(self.support))

    def _distance(self, features: Features, action: Vectors) -> tuple[Vectors, Float[Array, " batch"]]:
        mean, std = stop_gradient(self._moments(features))
        std = jnp.minimum(std, _MOST_STD * jnp.exp(self.typical_log_std)[None, :])
        return mean, jnp.sqrt(jnp.sum(((self.actions.ordered_of(action) - mean) / std) ** 2, axis=1) + 1e-6)

    def _moments(self, features: Features) -> tuple[Vectors, Vectors]:
        mean, log_std = jnp.split(self.outputs(features)[:, : 2 * len(self.actions.ordered)], 2, axis=1)
        return jnp.tanh(mean), _LEAST_STD + jax.nn.sigmoid(log_std)

    def _logits(self, features: Features, mask: Mask) -> Float[Array, "batch choice value"]:
        return masked_logits(self.actions, self.outputs(features)[:, -self.actions.mask_size :], mask)

    def _of_choices(self, features: Features, action: Vectors, mask: Mask) -> list[Float[Array, "batch choice"]]:
        """The negative log-likelihoods of the categorical components, if there are any."""
        if (indices := self.actions.indices(action, jnp)) is None:
            return []
        return [-jnp.take_along_axis(jax.nn.log_softmax(self._logits(features, mask)), indices[..., None], 2)[..., 0]]
