"""Which transitions a batch holds, and with what weights."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.maths.randomness import random_bits, uniform
from fractile.replay import sum_tree
from fractile.replay.ring import Columns, Cursor, Ring, Slots, take
from fractile.timestep import Tick

Weights = Float[Array, " batch"]


def uniform_slots(ring: Ring, columns: Columns, cursor: Cursor, key: Array, count: int) -> Slots:
    first = take(columns["number"], ring.slot(ring.oldest(cursor)))
    ends = jnp.cumsum(cursor.transitions - first)
    draws = (random_bits(key, (count,)) % jnp.maximum(ends[-1], 1).astype(jnp.uint32)).astype(jnp.int32)
    lanes = jnp.sum(draws[:, None] >= ends[None, :-1], axis=1)
    numbers = take(cursor.transitions - ends, lanes) + draws
    return take(columns["start"], numbers % ring.rows * ring.lanes + lanes)


class Priorities(NamedTuple):
    tree: sum_tree.Tree  # Its leaves are positive exactly for the slots that start a transition.
    largest_loss: Float[Array, ""]


@dataclass(frozen=True)
class Prioritized:
    """Proportional prioritised replay (Schaul et al. 2016). With `new_loss` 0, new items get the largest so far."""

    exponent: float
    new_loss: float = 0.0

    def init(self, ring: Ring) -> Priorities:
        return Priorities(
            tuple(jnp.zeros(size, jnp.float32) for size in sum_tree.level_sizes(ring.slots)), jnp.float32(1)
        )

    def _priority(self, loss: Array) -> Array:
        return (jnp.abs(loss) + 1e-10) ** self.exponent

    def added(self, priorities: Priorities, ring: Ring, cursor: Cursor, tick: Tick) -> Priorities:
        """`cursor` is from before the tick. A write ends the transition whose oldest frame it replaces."""
        reached = cursor.position + tick.stepped
        lost = [ring.slot(position + ring.stacking.size - 1) for position in (reached, reached + tick.restarted)]
        # A lane that took no step has no new transition, and the slot at its cursor is 0 already.
        new = jnp.where(tick.stepped, self._priority(jnp.asarray(self.new_loss or priorities.largest_loss)), 0)
        slots = jnp.concatenate([ring.slot(cursor.position), *lost])
        return priorities._replace(tree=sum_tree.updated(priorities.tree, slots, jnp.pad(new, (0, 2 * ring.lanes))))

    def sample(self, priorities: Priorities, key: Array, count: int, importance: Array) -> tuple[Slots, Weights]:
        slots = sum_tree.find(priorities.tree, uniform(key, (count,)))
        values = take(priorities.tree[0], slots)
        return slots, (values.min() / values) ** importance

    def updated(self, priorities: Priorities, slots: Slots, losses: Float[Array, " batch"]) -> Priorities:
        """A loss that is not finite counts as the largest so far."""
        losses = jnp.where(jnp.isfinite(losses), jnp.abs(losses), priorities.largest_loss)
        tree = sum_tree.updated(priorities.tree, slots, self._priority(losses))
        return Priorities(tree, jnp.maximum(priorities.largest_loss, losses.max()))
