"""Recurrent networks in training: unrolling sampled sequences, and storing recurrent states in the replay."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from fractile.agents.forward import Pass
from fractile.agents.hooks import Hook
from fractile.networks.network import Network
from fractile.networks.torsos import Features
from fractile.replay.readers import Batch, Sequences, stacks_at
from fractile.replay.ring import Columns, Cursor, Ring, put, take
from fractile.replay.sequences import refreshed
from fractile.timestep import Inputs, VectorStep


@dataclass(frozen=True)
class Recurrence(Hook):
    column: str  # The replay column that stores each step's recurrent input.

    def attach(self, now: Pass, following: Pass, batch: Batch) -> Callable[[], Array]:
        assert batch.sequences is not None
        unrolled = Unrolled(now.network, batch.sequences, self.column)
        now.features_from = unrolled.features_at(batch.sequences.now, now.inputs)
        following.features_from = unrolled.features_at(batch.sequences.following, following.inputs)
        return unrolled.states

    def updated(self, columns: Columns, batch: Batch, result: Array) -> Columns:
        assert batch.sequences is not None
        return {self.column: refreshed(columns[self.column], batch.sequences, result)}

    def written(self, network: Network, ring: Ring, columns: Columns, before: Cursor, step: VectorStep) -> Columns:
        """Advances the stored recurrent state by one step, so that a passive learner has states too."""
        if (column := columns.get(self.column)) is None or (memory := network.memory) is None:
            return {}
        left = ring.slot(before.position)
        state = network.stepped(Inputs(stacks_at(ring, columns, left), recurrent=memory.unpacked(take(column, left))))[
            0
        ]
        reached = memory.packed(state, take(columns["action"], left), step.reward)
        column = put(column, ring.slot(before.position + 1, step.stepped), reached)
        restarts = ring.slot(before.position + step.stepped + 1, step.restarted)
        return {self.column: put(column, restarts, jnp.zeros_like(reached))}


@dataclass(frozen=True, eq=False)
class Unrolled:
    """The torso runs once over all of the sequences, and only the core step by step."""

    network: Network
    sequences: Sequences
    column: str

    def states(self) -> Float[Array, "sequence time state"]:
        """The recurrent state after each step that follows the burn-in."""
        return lax.stop_gradient(self._results[0][:-1].swapaxes(0, 1))

    def features_at(self, times: Int[Array, "sequence time"], inputs: Inputs) -> Callable[[], Features]:
        def features() -> Features:
            picked = self._results[1][times, jnp.arange(len(times))[:, None]]
            return self.network.with_conditions(picked.reshape(-1, picked.shape[2]), inputs)

        return features

    @cached_property
    def _results(self) -> tuple[Array, Array]:
        memory, own = self.network.memory, self.sequences
        assert memory is not None
        burn_in, past, starts = own.waits.shape[1], own.past[self.column].swapaxes(0, 1), own.starts.T

        def inputs(times: slice) -> Array:
            obs = tuple(leaf[:, times].swapaxes(0, 1) for leaf in own.obs)
            seen = self.network.torso_output(Inputs(tuple(leaf.reshape(-1, *leaf.shape[2:]) for leaf in obs)))
            return self.network.core_inputs(seen.reshape(*obs[0].shape[:2], -1), memory.unpacked(past[times]))

        def burn(state: Array, given: tuple[Array, ...]) -> tuple[Array, None]:
            following = memory.core.step(jnp.where(given[1][:, None], 0, state), given[0])[0]
            return jnp.where(given[2][:, None], state, following), None

        state = past[0, :, : memory.core.size]
        if burn_in:
            given = lax.stop_gradient(inputs(slice(burn_in))), starts[:burn_in], own.waits.T
            state = lax.stop_gradient(lax.scan(burn, state, given)[0])
        later = inputs(slice(burn_in, None))
        states, outputs = memory.core.unrolled(state, later, starts[burn_in:])
        return states, self.network.with_skip(later, outputs)
