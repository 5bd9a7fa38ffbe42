"""The store: one ring of slots for each env, with every frame kept once.

A slot holds an observation, with its mask, the action taken there and what that paid. An episode's last observation
has a slot of its own, which starts no transition. Slots are numbered row by row, so the filled ones come first.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Action, VectorStep

PerEnv = Int[Array, " env"]
Slots = Int[Array, "*shape"]
Columns = dict[str, Any]


class Cursor(NamedTuple):
    position: PerEnv  # Of the newest observation. It counts on past the ring's end.
    age: PerEnv  # Steps between that observation and its episode's first.
    transitions: PerEnv  # The number ever stored.


@dataclass(frozen=True)
class Ring:
    task: Task
    stacking: Stacking
    num_envs: int
    capacity: int
    limits: int = 0  # Each has a cost at every step.

    @property
    def rows(self) -> int:
        return max(math.ceil(self.capacity / self.num_envs), self.stacking.size + 3)

    @property
    def slots(self) -> int:
        return self.rows * self.num_envs

    def column_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """`number` counts an env's transitions before the slot, and `start` gives the slot of each such number."""
        layout: dict[str, tuple[Any, ...]] = {
            f"obs.{index}": (leaf.dtype, math.prod(leaf.shape))
            for index, leaf in enumerate(self.task.observations.leaves)
        }
        layout["action"] = (self.task.actions.number_type, *self.task.actions.number_shape)
        layout |= {name: ("int32",) for name in ("age", "number", "start")}
        layout |= {"reward": ("float32",), "cut": ("bool",)}
        if self.task.masked:
            layout["mask"] = ("bool", self.task.actions.mask_size)
        if self.limits:
            layout["cost"] = ("float32", self.limits)
        return {name: jax.ShapeDtypeStruct((self.slots, *size), dtype) for name, (dtype, *size) in layout.items()}

    def empty_cursor(self) -> Cursor:
        return Cursor(*(jnp.full(self.num_envs, start, jnp.int32) for start in (-1, 0, 0)))

    def slot(self, position: PerEnv, where: Bool[Array, " env"] | None = None) -> PerEnv:
        """Each env's slot at a position. Where `where` is false it is out of range, so a write to it is dropped."""
        slots = position % self.rows * self.num_envs + jnp.arange(self.num_envs)
        return slots if where is None else jnp.where(where, slots, self.slots)

    def shifted(self, slots: Slots, rows: Array | int) -> Int[Array, "..."]:
        return (slots + rows * self.num_envs) % self.slots

    def rows_to_cursor(self, cursor: Cursor, slots: Slots) -> Slots:
        return (cursor.position[slots % self.num_envs] - slots // self.num_envs) % self.rows

    def oldest(self, cursor: Cursor) -> PerEnv:
        """The oldest position whose whole stack of frames is still in the ring."""
        return jnp.maximum(cursor.position - self.rows + self.stacking.size, 0)

    def write(
        self, columns: Columns, cursor: Cursor, step: VectorStep, action: Action, last_action: Action
    ) -> tuple[Columns, Cursor]:
        """Stores a vector step. `action` was chosen at `obs`, and `last_action` at an episode's last observation."""
        reached, age = cursor.position + step.stepped, cursor.age + step.stepped
        moved = Cursor(reached + step.restarted, jnp.where(step.restarted, 0, age), cursor.transitions + step.stepped)

        left = self.slot(cursor.position, step.stepped)
        writes = {"reward": (left, step.reward), "cut": (left, step.terminal)}
        if self.limits:
            writes["cost"] = (left, step.costs)
        writes["start"] = (self.slot(cursor.transitions, step.stepped), left)

        last, newest = step.stepped & step.restarted, step.stepped | step.restarted
        arrivals = jnp.concatenate([self.slot(reached, last), self.slot(moved.position, newest)])
        pairs = {f"obs.{index}": pair for index, pair in enumerate(zip(step.next_obs, step.obs))}
        pairs |= {"action": (last_action, action), "age": (age, moved.age), "number": (moved.transitions,) * 2}
        if self.task.masked:
            pairs["mask"] = (step.next_mask, step.mask)
        writes |= {name: (arrivals, jnp.concatenate(pair)) for name, pair in pairs.items()}

        return columns | {name: put(columns[name], *write) for name, write in writes.items()}, moved


def put(column: Array, slots: Slots, values: Array) -> Array:
    return column.at[slots].set(values.reshape(len(slots), *column.shape[1:]), mode="drop", wrap_negative_indices=False)


def take(column: Array, slots: Slots) -> Array:
    return column.at[slots].get(mode="promise_in_bounds", wrap_negative_indices=False)
