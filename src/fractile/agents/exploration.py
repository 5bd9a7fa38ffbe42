"""Exploration: from a forward pass to the actions that are played in training."""

import abc
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from fractile.agents.forward import Pass
from fractile.agents.learned_actor import LearnedActor
from fractile.maths.choice import greedy, information_ratio
from fractile.maths.randomness import KeySequence, held, normal, repeating_uniform, uniform
from fractile.maths.schedules import Count, Linear
from fractile.networks.multipliers import LogMultipliers
from fractile.networks.network import Network
from fractile.timestep import Action, where_rows

_HOLDS_IN_A_TURN = 32


class Exploration(abc.ABC):
    @property
    def decay_steps(self) -> Count:
        """For how long it explores less and less."""
        return 0

    @abc.abstractmethod
    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Action:
        """A legal action for each environment. `elapsed_steps` counts from the end of warm-up."""

    def in_warmup(self, forward: Pass, key: Array) -> Action:
        """Uniform over the legal actions."""
        return _random(forward, key)[1]

    def multipliers(self, network: Network, rng: KeySequence, envs: int) -> LogMultipliers | None:
        """Those that each environment plays with, in place of the policy's own."""
        return None

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        """Values for the log."""
        return {}


@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """With `repeats`, random actions last a heavy-tailed time, which carries play further (Dabney et al. 2021)."""

    epsilon: Linear
    repeats: int = 1

    @property
    def decay_steps(self) -> Count:
        return self.epsilon.length_steps

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Action:
        draws, random = _random(forward, key, self.repeats)
        return where_rows(draws < self.epsilon(elapsed_steps), random, forward.best_action(), jnp)

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        return {"epsilon": self.epsilon(elapsed_steps)}


@dataclass(frozen=True)
class InformationDirected(Exploration):
    """Minimises squared regret per unit of information (Nikolov et al. 2019). It needs an ensemble."""

    confidence: float

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Int[Array, " env"]:
        members, variance = forward.less_costs(forward.members), forward.atoms("choose").variance()
        return greedy(-information_ratio(members, variance, forward.mask, self.confidence), forward.mask)

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        return {"epsilon": jnp.float32(0)}


@dataclass(frozen=True)
class ActorNoise(Exploration):
    """Samples from the learned actor. In a quarter of the environments the noise is held for several steps.

    Independent noise averages out and never reaches a far goal, and held noise alone makes a robot fall.
    """

    held_steps: int

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Action:
        actor = forward.network.selector
        assert isinstance(actor, LearnedActor)
        return actor.distribution(forward).sample(self._noise(forward, key, actor.actions.width)).action

    def in_warmup(self, forward: Pass, key: Array) -> Action:
        actions = forward.network.actions
        uniforms = (1 + lax.erf(self._noise(forward, key, actions.random_size) * 0.5**0.5)) / 2
        return actions.random(uniforms, forward.mask, jnp)

    def _noise(self, forward: Pass, key: Array, width: int) -> Float[Array, "env dimension"]:
        assert forward.rng is not None
        shape = len(forward.obs[0]), width
        is_slow = quarter_in_turn(forward.rng.counter, shape[0], self.held_steps * _HOLDS_IN_A_TURN)[:, None]
        return jnp.where(is_slow, normal(held(key, shape[0] * self.held_steps), shape), normal(key, shape))


def quarter_in_turn(steps: Count, envs: int, turn_steps: int, first: int = 0) -> Bool[Array, " env"]:
    """Every fourth environment. They rotate, so the share is a quarter for any number of them."""
    return (jnp.arange(envs) + steps // (envs * turn_steps) * envs) % 4 == first


def _random(forward: Pass, key: Array, repeats: int = 1) -> tuple[Float[Array, " env"], Action]:
    """A uniform number and a random legal action for each environment."""
    actions = forward.network.actions
    shape = len(forward.obs[0]), 1 + actions.random_size
    uniforms = uniform(key, shape) if repeats == 1 else repeating_uniform(key, shape, repeats)
    return uniforms[:, 0], actions.random(uniforms[:, 1:], forward.mask, jnp)
