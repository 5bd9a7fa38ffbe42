"""A replay: a ring, a sampler, and the columns that learners ask for."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.replay import sum_tree
from fractile.replay.readers import Batch, NStepReader
from fractile.replay.ring import Columns, Cursor, PerLane, Ring, Slots
from fractile.replay.samplers import Priorities, Prioritized, Weights, uniform_slots
from fractile.timestep import Tick


class ReplayState(NamedTuple):
    columns: Columns
    cursor: Cursor
    priorities: Priorities | None


@dataclass(frozen=True)
class Replay:
    ring: Ring
    prioritized: Prioritized | None = None
    return_windows: tuple[NStepReader, ...] = ()

    def column_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        returns = jax.ShapeDtypeStruct((self.ring.slots,), jnp.float32)
        return self.ring.column_shapes() | {str(window.return_column): returns for window in self.return_windows}

    def size_in_bytes(self) -> int:
        tree = 4 * sum(sum_tree.level_sizes(self.ring.slots)) if self.prioritized else 0
        return tree + sum(math.prod(column.shape) * column.dtype.itemsize for column in self.column_shapes().values())

    def init(self) -> ReplayState:
        columns = {name: jnp.zeros(column.shape, column.dtype) for name, column in self.column_shapes().items()}
        priorities = self.prioritized.init(self.ring) if self.prioritized else None
        return ReplayState(columns, self.ring.empty_cursor(), priorities)

    def add(self, state: ReplayState, tick: Tick, action: PerLane, last_action: PerLane) -> ReplayState:
        before, priorities = state.cursor, state.priorities
        columns, cursor = self.ring.write(state.columns, before, tick, action, last_action)
        for window in self.return_windows:
            length = jnp.where(tick.restarted, before.age + tick.stepped, 0)
            columns[str(window.return_column)] = window.filled_returns(self.ring, columns, cursor.position - 1, length)
        if self.prioritized and priorities:
            priorities = self.prioritized.added(priorities, self.ring, before, tick)
        return ReplayState(columns, cursor, priorities)

    def sample(self, state: ReplayState, key: Array, count: int, importance: Array) -> tuple[Slots, Weights]:
        if self.prioritized and state.priorities:
            return self.prioritized.sample(state.priorities, key, count, importance)
        return uniform_slots(self.ring, state.columns, state.cursor, key, count), jnp.ones(count, jnp.float32)

    def batch(self, state: ReplayState, window: NStepReader, slots: Slots, weight: Weights) -> Batch:
        return window.batch(self.ring, state.columns, state.cursor, slots, weight)

    def reprioritized(self, state: ReplayState, slots: Slots, losses: Float[Array, " batch"]) -> ReplayState:
        if self.prioritized and state.priorities:
            return state._replace(priorities=self.prioritized.updated(state.priorities, slots, losses))
        return state
