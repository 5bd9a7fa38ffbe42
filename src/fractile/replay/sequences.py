"""Runs of consecutive slots, for a learner with memory (Kapturowski et al. 2019).

A sequence starts at a sampled transition, and goes on along its env, through any episode's end. Its transitions are
the rows of an ordinary batch, so targets and loss terms need know nothing of it.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.replay.readers import Batch, NStepReader, Sequences, stacks_at
from fractile.replay.ring import Columns, Cursor, Ring, Slots, put, take

_SHARE_OF_LARGEST = 0.9


@dataclass(frozen=True)
class SequenceReader(NStepReader):
    """`memory_columns` gives each column's name and width, for the learners that have a core."""

    length: int = 1
    burn_in: int = 0
    memory_columns: tuple[tuple[str, int], ...] = ()

    def draws(self, batch_size: int) -> int:
        return max(1, batch_size // self.length)

    def own_columns(self) -> dict[str, tuple[int, ...]]:
        return super().own_columns() | {name: (width,) for name, width in self.memory_columns}

    def batch(
        self, ring: Ring, columns: Columns, cursor: Cursor, slots: Slots, weight: Array, key: Array | None = None
    ) -> Batch:
        """Where no transition starts, the row repeats an earlier one, with a weight of 0."""
        offsets = jnp.arange(-self.burn_in, self.length + self.n_step)[:, None]
        to_cursor, num_envs = ring.rows_to_cursor(cursor, slots)[None, :], slots % ring.num_envs
        earliest = (ring.oldest(cursor) - cursor.position)[num_envs][None, :] + to_cursor
        # Clamp the sequence to the oldest and the newest slot.
        held = ring.shifted(slots[None, :], jnp.clip(offsets, earliest, to_cursor))
        starts = take(columns["age"], held) == 0

        steps = offsets[self.burn_in :][: self.length]
        is_transition = (steps < to_cursor) & ~starts[self.burn_in + 1 :][: self.length]
        times = lax.cummax(jnp.where(is_transition, steps, 0))
        rows = ring.shifted(slots[None, :], times).T.ravel()
        weights = jnp.where(is_transition, weight[None, :], 0).T.ravel()
        batch, lengths = self.windows(ring, columns, cursor, rows, weights, key)
        sequences = Sequences(
            obs=tuple(own.reshape(*held.T.shape, *own.shape[1:]) for own in stacks_at(ring, columns, held.T.ravel())),
            past={name: take(columns[name], held.T) for name, _ in self.memory_columns},
            starts=starts.T,
            waits=(offsets < earliest)[: self.burn_in].T,
            now=times.T,
            following=times.T + lengths.reshape(times.T.shape),
            slots=jnp.where(offsets <= to_cursor, held, ring.slots)[self.burn_in :].T,
        )
        return batch._replace(sequences=sequences)

    def priorities(self, batch: Batch, slots: Slots, losses: Float[Array, " batch"]) -> tuple[Array, Array]:
        """All transitions of a sequence get one priority, mostly its largest loss, as in R2D2."""
        assert batch.sequences is not None
        counts, losses = (own.reshape(len(slots), self.length) for own in (batch.weight > 0, losses))
        mixed = _SHARE_OF_LARGEST * losses.max(axis=1) + (1 - _SHARE_OF_LARGEST) * losses.mean(axis=1, where=counts)
        return jnp.take_along_axis(batch.sequences.slots, batch.sequences.now, 1).ravel(), jnp.repeat(
            mixed, self.length
        )


def refreshed(column: Array, sequences: Sequences, states: Float[Array, "sequence time state"]) -> Array:
    """Overwrites stale recurrent states with those that an update computed. An episode's first stays 0."""
    times = states.shape[1]
    slots = jnp.where(sequences.starts[:, -times:], len(column), sequences.slots[:, -times:]).ravel()
    rest = take(column, jnp.minimum(slots, len(column) - 1))[:, states.shape[2] :]
    return put(column, slots, jnp.concatenate([states.reshape(len(slots), -1), rest], axis=1))
