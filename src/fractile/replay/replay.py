"""A replay: a ring, a sampler, and the columns that learners ask for."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.maths.schedules import Count
from fractile.replay.readers import Batch, NStepReader
from fractile.replay.ring import Columns, Cursor, Ring, Slots
from fractile.replay.samplers import Sampler, Transitions, Uniform, Weights
from fractile.timestep import Action, VectorStep


class ReplayState(NamedTuple):
    columns: Columns
    cursor: Cursor
    sampler: Any


@dataclass(frozen=True, eq=False)
class Replay:
    ring: Ring
    sampler: Sampler = Uniform()  # noqa: RUF009
    readers: tuple[NStepReader, ...] = ()  # It keeps the columns that they name.

    def column_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        shapes = {name: (self.ring.slots, *shape) for own in self.readers for name, shape in own.own_columns().items()}
        return self.ring.column_shapes() | {name: jax.ShapeDtypeStruct(shapes[name], jnp.float32) for name in shapes}

    def size_in_bytes(self) -> int:
        arrays = jax.tree.leaves((self.column_shapes(), jax.eval_shape(lambda: self.sampler.init(self.ring.slots))))
        return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)

    def init(self) -> ReplayState:
        columns = {name: jnp.zeros(column.shape, column.dtype) for name, column in self.column_shapes().items()}
        return ReplayState(columns, self.ring.empty_cursor(), self.sampler.init(self.ring.slots))

    def add(self, state: ReplayState, step: VectorStep, action: Action, last_action: Action) -> ReplayState:
        ring, before = self.ring, state.cursor
        columns, cursor = ring.write(state.columns, before, step, action, last_action)
        for reader in self.readers:
            if reader.return_column:
                length = jnp.where(step.restarted, before.age + step.stepped, 0)
                columns[reader.return_column] = reader.filled_returns(ring, columns, cursor.position - 1, length)
            if reader.so_far_column:
                columns[reader.so_far_column] = reader.filled_so_far(ring, columns, before, cursor, step.restarted)
        # A write ends the transition whose oldest frame it replaces.
        lost = [
            ring.slot(position + ring.stacking.size - 1)
            for position in (before.position + step.stepped, cursor.position)
        ]
        slots = jnp.concatenate([ring.slot(before.position), *lost])
        is_new = jnp.pad(step.stepped, (0, 2 * ring.num_envs))
        return ReplayState(columns, cursor, self.sampler.written(state.sampler, slots, is_new))

    def sample(self, state: ReplayState, key: Array, count: int, elapsed_steps: Count) -> tuple[Slots, Weights]:
        return self.sampler.sample(state.sampler, self.transitions(state), key, count, elapsed_steps)

    def transitions(self, state: ReplayState) -> Transitions:
        return Transitions(self.ring, state.columns, state.cursor)

    def batch(
        self, state: ReplayState, reader: NStepReader, slots: Slots, weight: Weights, key: Array | None = None
    ) -> Batch:
        return reader.batch(self.ring, state.columns, state.cursor, slots, weight, key)

    def reprioritized(self, state: ReplayState, slots: Slots, losses: Float[Array, " batch"]) -> ReplayState:
        return state._replace(sampler=self.sampler.updated(state.sampler, slots, losses))
