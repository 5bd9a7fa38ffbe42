"""A network with memory, along the replay's sequences and as the replay fills."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from fractile.networks.memory import recalled
from fractile.networks.network import Network
from fractile.networks.torsos import Features
from fractile.replay.readers import Sequences, stacks_at
from fractile.replay.ring import Columns, Cursor, Ring, put, take
from fractile.timestep import Leaves, Tick


@dataclass(frozen=True, eq=False)
class Unrolled:
    """The torso runs once over all of the sequences, and only the core step by step."""

    network: Network
    sequences: Sequences
    column: str

    @property
    def states(self) -> Float[Array, "sequence time state"]:
        """Those that each step after the burn-in leaves for the next."""
        return lax.stop_gradient(self._results[0][:-1].swapaxes(0, 1))

    def features_at(self, times: Int[Array, "sequence time"], obs: Leaves) -> Callable[[], Features]:
        def features() -> Features:
            picked = self._results[1][times, jnp.arange(len(times))[:, None]]
            return self.network.blended(picked.reshape(-1, picked.shape[2]), obs)

        return features

    @cached_property
    def _results(self) -> tuple[Array, Array]:
        memory, own = self.network.memory, self.sequences
        assert memory is not None
        burn_in, past, starts = own.waits.shape[1], own.past[self.column].swapaxes(0, 1), own.starts.T

        def inputs(times: slice) -> Array:
            obs = tuple(leaf[:, times].swapaxes(0, 1) for leaf in own.obs)
            seen = self.network.seen(tuple(leaf.reshape(-1, *leaf.shape[2:]) for leaf in obs))
            return self.network.core_inputs(seen.reshape(*obs[0].shape[:2], -1), past[times])

        def burn(state: Array, given: tuple[Array, ...]) -> tuple[Array, None]:
            following = memory.core.step(jnp.where(given[1][:, None], 0, state), given[0])[0]
            return jnp.where(given[2][:, None], state, following), None

        state = past[0, :, : memory.core.size]
        if burn_in:
            given = lax.stop_gradient(inputs(slice(burn_in))), starts[:burn_in], own.waits.T
            state = lax.stop_gradient(lax.scan(burn, state, given)[0])
        later = inputs(slice(burn_in, None))
        states, outputs = memory.core.unrolled(state, later, starts[burn_in:])
        return states, self.network.joined(later, outputs)


def filled_memory(network: Network, ring: Ring, columns: Columns, name: str, before: Cursor, tick: Tick) -> Array:
    """The column with what each lane's new observations recall. So a learner that does not act has its states too."""
    left = ring.slot(before.position)
    state = network.stepped((*stacks_at(ring, columns, left), take(columns[name], left)[:, None]))[0]
    reached = recalled(state, take(columns["action"], left), tick.reward)
    column = put(columns[name], ring.slot(before.position + 1, tick.stepped), reached)
    return put(column, ring.slot(before.position + tick.stepped + 1, tick.restarted), jnp.zeros_like(reached))
