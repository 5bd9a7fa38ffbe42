"""A distribution over a factored action: a squashed normal (Haarnoja et al. 2018), and a softmax for each choice."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.special import ndtr
from jaxtyping import Bool, Float

from fractile.maths.choice import Mask, legal_only
from fractile.maths.randomness import uniform
from fractile.spaces.factored_actions import FactoredActions

Vectors = Float[Array, "batch component"]

_RAREST_ALTERNATIVE = -4  # The floor on a log-probability when alternatives are drawn, so that none is given up.


class SquashedNormal(NamedTuple):
    mean: Vectors
    log_std: Vectors

    def median(self) -> Vectors:
        return jnp.tanh(self.mean)

    def sample_and_log_prob(self, noise: Vectors) -> tuple[Vectors, Float[Array, " batch"]]:
        """A reparameterised sample, from standard normal noise."""
        free = self.mean + jnp.exp(self.log_std) * noise
        # log(1 - tanh^2), in a form that stays finite.
        log_slope = 2 * (math.log(2) - free - jax.nn.softplus(-2 * free))
        log_prob = -(noise**2 + math.log(2 * math.pi)) / 2 - self.log_std - log_slope
        return jnp.tanh(free), log_prob.sum(axis=1)


class Sample(NamedTuple):
    action: Vectors  # The ordered components are reparameterised.
    log_prob: Float[Array, " batch"]  # Categorical components add minus their entropy, with no gradient.


class Alternatives(NamedTuple):
    """Actions that each differ from a sampled one in a single categorical component."""

    action: Float[Array, "alternative batch component"]
    log_odds: Float[Array, "alternative batch"]  # Of the alternative against the sampled action.
    exists: Bool[Array, "alternative batch"]  # False where that component has only one legal value.


@dataclass(frozen=True, eq=False)
class ActionDistribution:
    """The components are independent. `normal` and `logits` are None where there are none of that kind."""

    actions: FactoredActions
    normal: SquashedNormal | None
    logits: Float[Array, "batch flag"] | None
    mask: Mask

    @cached_property
    def log_probs(self) -> Float[Array, "batch choice value"]:
        return jax.nn.log_softmax(masked_logits(self.actions, self.logits, self.mask))

    def mode(self) -> Vectors:
        """The likeliest value of each categorical component, and the median of each ordered one."""
        indices = None if self.logits is None else masked_logits(self.actions, self.logits, self.mask).argmax(axis=2)
        return self.actions.assembled(self.normal and self.normal.median(), indices, jnp)

    def sample(self, noise: Vectors) -> Sample:
        """From standard normal noise, one number for each component."""
        actions, ordered, log_prob = self.actions, None, jnp.zeros(len(noise))
        if self.normal is not None:
            ordered, log_prob = self.normal.sample_and_log_prob(actions.ordered_of(noise))
        if self.logits is None:
            assert ordered is not None
            return Sample(ordered, log_prob)
        probs = jnp.exp(self.log_probs)
        totals = jnp.cumsum(probs, axis=2)
        uniforms = jnp.maximum(ndtr(noise[:, actions.choices, None]), 1e-30)  # At 0 it could draw an illegal value.
        action = actions.assembled(ordered, jnp.sum(totals < uniforms * totals[:, :, -1:], axis=2), jnp)
        entropy = -jnp.sum(probs * jnp.where(probs > 0, self.log_probs, 0), axis=(1, 2))
        return Sample(action, log_prob - stop_gradient(entropy))

    def alternatives(self, action: Vectors, key: Array, count: int) -> Alternatives:
        """`count` of them for each action, in different components. Likelier values are drawn more often."""
        actions, (rows, choices, values) = self.actions, self.log_probs.shape
        uniforms = uniform(key, (rows, choices, values + 1))
        is_taken = actions.by_choice(actions.one_hot(action, jnp), False, jnp)
        is_other = (self.log_probs > -jnp.inf) & ~is_taken
        gumbels = jnp.maximum(self.log_probs, _RAREST_ALTERNATIVE) - jnp.log(-jnp.log(uniforms[:, :, 1:]))
        other = jnp.where(is_other, gumbels, -jnp.inf).argmax(axis=2)
        is_drawn = is_other & (other[:, :, None] == jnp.arange(values)[None, None])
        log_odds = jnp.sum(self.log_probs, axis=2, where=is_drawn) - jnp.sum(self.log_probs, axis=2, where=is_taken)

        component = (
            (uniforms[None, :, :1, 0] * choices).astype(jnp.int32) + jnp.arange(count)[:, None, None]
        ) % choices
        changes = (component == jnp.arange(choices)[None, None]) & is_other.any(axis=2)[None]
        indices = jnp.where(changes, other[None], is_taken.argmax(axis=2)[None])
        ordered = jnp.tile(actions.ordered_of(action), (count, 1, 1))
        log_odds = jnp.where(changes, log_odds[None], 0).sum(axis=2)
        return Alternatives(actions.assembled(ordered, indices, jnp), log_odds, changes.any(axis=2))


def ordinal_logits(actions: FactoredActions, centre: Array, log_precision: Array) -> Float[Array, "batch flag"]:
    """A discretised normal over each categorical component's values, for those whose values have an order."""
    component = np.repeat(np.arange(len(actions.choices)), actions.choice_sizes)
    gaps = actions.choice_numbers[None] - centre[:, component]
    return -jnp.exp(jnp.minimum(log_precision, 10))[:, component] * gaps**2


def masked_logits(actions: FactoredActions, logits: Array | None, mask: Mask) -> Float[Array, "batch choice value"]:
    by_choice = actions.by_choice(logits, -jnp.inf, jnp)
    return legal_only(by_choice, None if mask is None else actions.by_choice(mask, False, jnp))
