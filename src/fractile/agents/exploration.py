"""Exploration: from a network's pass on what the environments show to the actions played in training."""

import abc
from dataclasses import dataclass
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from fractile.agents.control_pass import ControlPass
from fractile.agents.forward import Pass
from fractile.maths.choice import Mask, Scores, epsilon_greedy, greedy, information_ratio
from fractile.maths.randomness import held, normal, uniform
from fractile.maths.schedules import Count, Linear
from fractile.spaces.actions import ActionSpec
from fractile.spaces.boxes import BoxSpec
from fractile.timestep import Played

_LANES_FOR_A_SLOW_ONE = 4
_HOLDS_IN_A_TURN = 32


class Exploration(abc.ABC):
    @abc.abstractmethod
    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Played:
        """A legal action for each environment. `elapsed_steps` counts from the end of warm-up."""

    def in_warmup(self, forward: Pass, key: Array, actions: ActionSpec | BoxSpec) -> Played:
        """Evenly among the legal actions."""
        lanes = len(forward.obs[0])
        if isinstance(actions, BoxSpec):
            return 2 * uniform(key, (lanes, *actions.number_shape)) - 1
        return sometimes_random(jnp.zeros((lanes, actions.count)), forward.mask, 1.0, key)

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


@dataclass(frozen=True)
class ActorNoise(Exploration):
    """Draws from the learned actor, and in some lanes with noise that it holds for some steps.

    Fresh noise at each step cancels itself, and never reaches a far goal. Held noise alone topples a robot.
    """

    held_steps: int

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Played:
        choice = cast(ControlPass, forward).choice()
        return choice.drawn(self._noise(forward, key, choice.mean.shape))[0]

    def in_warmup(self, forward: Pass, key: Array, actions: ActionSpec | BoxSpec) -> Played:
        return lax.erf(self._noise(forward, key, (len(forward.obs[0]), *actions.number_shape)) * 0.5**0.5)

    def _noise(self, forward: Pass, key: Array, shape: tuple[int, ...]) -> Float[Array, "lane dimension"]:
        """Lanes take turns where their number is no multiple of four, so a quarter of the steps hold it with any."""
        assert forward.stream is not None
        turn = forward.stream.counter // (shape[0] * self.held_steps * _HOLDS_IN_A_TURN)
        is_slow = (np.arange(shape[0])[:, None] + turn * shape[0]) % _LANES_FOR_A_SLOW_ONE == 0
        return jnp.where(is_slow, normal(held(key, shape[0] * self.held_steps), shape), normal(key, shape))


def sometimes_random(scores: Scores, mask: Mask, epsilon: Float[Array, ""] | float, key: Array) -> Int[Array, " batch"]:
    return epsilon_greedy(scores, mask, epsilon, uniform(key, (scores.shape[0], scores.shape[1] + 1)))
