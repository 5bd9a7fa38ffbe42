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
from fractile.maths.randomness import Stream
from fractile.maths.risk import Risk
from fractile.maths.schedules import Count
from fractile.replay.readers import Batch


class Clock(NamedTuple):
    """When a learner's update happens."""

    stream: Stream
    elapsed_steps: Count  # Since warm-up ended.
    updates: Count = 0  # That this learner has made before.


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
    _hook_results: tuple[Callable[[], Array] | None, ...] = ()  # Of the online network, from each hook's `attach`.

    @property
    def risk(self) -> Risk:
        return self.online.risk

    @property
    def reward_unit(self) -> Float[Array, ""]:
        """What a reward or a value of 1 here is in the environment's rewards."""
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
        return self._clock.stream.within("own").key(name)

    def backup(self, following: Atoms) -> Atoms:
        """The reward, plus the discount times atoms with the axes (batch, atom)."""
        return backup(self.batch.reward, self.batch.discount, following)
