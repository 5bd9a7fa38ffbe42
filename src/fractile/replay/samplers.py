"""Samplers: which transitions a batch holds, and with what weights."""

import abc
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from fractile.maths.randomness import random_bits, uniform
from fractile.maths.schedules import Count, Linear
from fractile.replay import sum_tree
from fractile.replay.ring import Columns, Cursor, PerEnv, Ring, Slots, take

Weights = Float[Array, " batch"]


class Transitions:
    """What a replay holds, as a sampler sees it. A transition is known by the slot where it starts."""

    def __init__(self, ring: Ring, columns: Columns, cursor: Cursor) -> None:
        self._ring, self._columns, self._cursor = ring, columns, cursor

    def uniform(self, key: Array, count: int, newest: Float[Array, ""] | float | None = None) -> Int[Array, " count"]:
        """Slots drawn evenly, with replacement: from all transitions, or the `newest` share of each environment's."""
        total, held = self._cursor.transitions, self._held()
        if newest is not None:
            held = jnp.minimum(held, jnp.maximum(1, jnp.ceil(newest * held).astype(jnp.int32)))
        ends = jnp.cumsum(held)
        draws = (random_bits(key, (count,)) % jnp.maximum(ends[-1], 1).astype(jnp.uint32)).astype(jnp.int32)
        num_envs = jnp.sum(draws[:, None] >= ends[None, :-1], axis=1)
        return self._slot_of(take(total - ends, num_envs) + draws, num_envs)

    def age(self, slots: Slots) -> Slots:
        """How many observations its environment has stored since each."""
        return self._ring.rows_to_cursor(self._cursor, slots)

    def reward(self, slots: Slots) -> Float[Array, "*shape"]:
        """What each transition's first step paid, in the environment's own rewards."""
        return take(self._columns["reward"], slots)

    def holds(self, slots: Slots) -> Bool[Array, "*shape"]:
        """Whether a transition starts at each slot."""
        num_envs, numbers = slots % self._ring.num_envs, take(self._columns["number"], slots % self._ring.slots)
        later = self._cursor.transitions[num_envs] - numbers
        return (later > 0) & (later <= self._held()[num_envs]) & (self._slot_of(numbers, num_envs) == slots)

    def _held(self) -> PerEnv:
        ring = self._ring
        return self._cursor.transitions - take(self._columns["number"], ring.slot(ring.oldest(self._cursor)))

    def _slot_of(self, numbers: Slots, num_envs: Slots) -> Slots:
        return take(self._columns["start"], numbers % self._ring.rows * self._ring.num_envs + num_envs)


class Sampler(abc.ABC):
    """Chooses a batch. A new one needs only `sample`. Its state is any tree of arrays, and is saved with the run."""

    def init(self, slots: int) -> Any:
        """The state, for a replay of so many slots."""
        return None

    def written(self, state: Any, slots: Slots, is_new: Bool[Array, "*shape"]) -> Any:
        """The state after a write. A transition now starts at each of `slots` that `is_new`, and not at the rest."""
        return state

    @abc.abstractmethod
    def sample(
        self, state: Any, transitions: Transitions, key: Array, count: int, elapsed_steps: Count
    ) -> tuple[Slots, Weights]:
        """`count` slots that start transitions, and the weight of each one's TD loss."""

    def updated(self, state: Any, slots: Slots, losses: Float[Array, " batch"]) -> Any:
        """The state after an update, which found these TD losses at these slots."""
        return state


@dataclass(frozen=True)
class Uniform(Sampler):
    def sample(
        self, state: None, transitions: Transitions, key: Array, count: int, elapsed_steps: Count
    ) -> tuple[Slots, Weights]:
        return transitions.uniform(key, count), jnp.ones(count, jnp.float32)


class Priorities(NamedTuple):
    tree: sum_tree.Tree  # Its leaves are positive exactly for the slots that start a transition.
    largest_loss: Float[Array, ""]


@dataclass(frozen=True)
class Prioritized(Sampler):
    """Proportional prioritised replay (Schaul et al. 2016). With `new_loss` 0, new items get the largest so far."""

    exponent: float
    new_loss: float = 0.0
    importance: Linear = Linear.constant(1)  # noqa: RUF009

    def init(self, slots: int) -> Priorities:
        return Priorities(tuple(jnp.zeros(size, jnp.float32) for size in sum_tree.level_sizes(slots)), jnp.float32(1))

    def written(self, state: Priorities, slots: Slots, is_new: Bool[Array, "*shape"]) -> Priorities:
        values = jnp.where(is_new, self._priority(jnp.asarray(self.new_loss or state.largest_loss)), 0)
        return state._replace(tree=sum_tree.updated(state.tree, slots, values))

    def sample(
        self, state: Priorities, transitions: Transitions, key: Array, count: int, elapsed_steps: Count
    ) -> tuple[Slots, Weights]:
        slots = sum_tree.find(state.tree, uniform(key, (count,)))
        values = take(state.tree[0], slots)
        return slots, (values.min() / values) ** self.importance(elapsed_steps)

    def updated(self, state: Priorities, slots: Slots, losses: Float[Array, " batch"]) -> Priorities:
        """A loss that is not finite counts as the largest so far."""
        losses = jnp.where(jnp.isfinite(losses), jnp.abs(losses), state.largest_loss)
        tree = sum_tree.updated(state.tree, slots, self._priority(losses))
        return Priorities(tree, jnp.maximum(state.largest_loss, losses.max()))

    def _priority(self, loss: Array) -> Array:
        return (jnp.abs(loss) + 1e-10) ** self.exponent
