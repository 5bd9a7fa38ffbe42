"""Exploration: from a network's pass on what the environments show to the actions played in training."""

import abc
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from fractile.agents.forward import Pass
from fractile.maths.choice import Mask, Scores, epsilon_greedy, greedy, information_ratio
from fractile.maths.randomness import uniform
from fractile.maths.schedules import Count, Linear


class Exploration(abc.ABC):
    @abc.abstractmethod
    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Int[Array, " lane"]:
        """The number of a legal action for each environment. `elapsed_steps` counts from the end of warm-up."""

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        """What the log says of it."""
        return {}


@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    epsilon: Linear

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Int[Array, " lane"]:
        return sometimes_random(forward.scores(), forward.mask, self.epsilon(elapsed_steps), key)

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        return {"epsilon": self.epsilon(elapsed_steps)}


@dataclass(frozen=True)
class InformationDirected(Exploration):
    """Minimises squared regret per unit of information (Nikolov et al. 2019). It needs an ensemble."""

    confidence: float

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Int[Array, " lane"]:
        variance = forward.atoms("choose").variance()
        return greedy(-information_ratio(forward.members, variance, forward.mask, self.confidence), forward.mask)

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        return {"epsilon": jnp.float32(0)}


def sometimes_random(scores: Scores, mask: Mask, epsilon: Float[Array, ""] | float, key: Array) -> Int[Array, " batch"]:
    return epsilon_greedy(scores, mask, epsilon, uniform(key, (scores.shape[0], scores.shape[1] + 1)))
