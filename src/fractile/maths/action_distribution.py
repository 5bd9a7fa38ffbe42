"""A distribution over a factored action: a squashed normal (Haarnoja et al. 2018), and a softmax for each choice."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.special import ndtr
from jaxtyping import Float

from fractile.maths.choice import Mask, legal_only
from fractile.spaces.factored_actions import FactoredActions

Vectors = Float[Array, "batch component"]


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
    action: Vectors
    # Categorical components add their expected log-probability, which is minus their entropy.
    log_prob: Float[Array, " batch"]
    encoded: Float[Array, "batch input"]  # Its gradient passes straight through a choice to its probabilities.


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
            return Sample(ordered, log_prob, ordered)
        probs = jnp.exp(self.log_probs)
        totals = jnp.cumsum(probs, axis=2)
        is_reached = (totals >= ndtr(noise[:, actions.choices, None]) * totals[:, :, -1:]) & (probs > 0)
        action = actions.assembled(ordered, is_reached.argmax(axis=2), jnp)
        log_prob += jnp.sum(probs * jnp.where(probs > 0, self.log_probs, 0), axis=(1, 2))
        mean_index = jnp.sum(probs * jnp.arange(probs.shape[2])[None, None], axis=2)
        soft = actions.assembled(None if ordered is None else 0 * ordered, mean_index, jnp), actions.flags_of(probs)
        softened = jnp.concatenate(soft, axis=1)
        return Sample(action, log_prob, actions.encoded(action, jnp) + softened - stop_gradient(softened))


def masked_logits(actions: FactoredActions, logits: Array | None, mask: Mask) -> Float[Array, "batch choice value"]:
    by_choice = actions.by_choice(logits, -jnp.inf, jnp)
    return legal_only(by_choice, None if mask is None else actions.by_choice(mask, False, jnp))
