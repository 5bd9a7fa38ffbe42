"""What targets and loss terms read: a batch, and the forward passes on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from fractile.agents.forward import Pass
from fractile.maths.atoms import Atoms, backup
from fractile.maths.randomness import KeySequence
from fractile.maths.risk import Risk
from fractile.maths.schedules import Count
from fractile.replay.readers import Batch


class Clock(NamedTuple):
    """The random keys and the counters of one update."""

    rng: KeySequence
    elapsed_steps: Count  # Since warm-up ended.
    updates: Count = 0  # This learner's earlier updates.


@dataclass(frozen=True)
class Context:
    """Rewards and values are in the learner's own units. Only the two online passes carry a gradient."""

    batch: Batch
    online: Pass
    online_next: Pass
    target: Pass
    target_next: Pass
    other: "Context | None"  # Another learner on the same batch, held constant.
    _clock: Clock
    _target_rule: Callable[["Context"], Atoms]
    _hook_results: tuple[Callable[[], Array] | None, ...] = ()  # From `Hook.attach`, for the online network.

    @property
    def risk(self) -> Risk:
        return self.online.risk

    @property
    def reward_unit(self) -> Float[Array, ""]:
        """The reward scale: learned values times this are in the environment's units."""
        return self.online.network.scales.reward_unit()

    @property
    def elapsed_steps(self) -> Count:
        """Environment steps since warm-up ended."""
        return self._clock.elapsed_steps

    @cached_property
    def target_atoms(self) -> Atoms:
        """What each critic is fitted to, with the axes (batch, atom)."""
        return stop_gradient(self._target_rule(self))

    def key(self, name: str) -> Array:
        """A random key, which differs for each name, update, learner and seed."""
        return self._clock.rng.within("own").key(name)

    def backup(self, following: Atoms) -> Atoms:
        """The reward, plus the discount times atoms with the axes (batch, atom)."""
        return backup(self.batch.reward, self.batch.discount, following)
