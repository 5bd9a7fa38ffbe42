"""Hooks: what a network that carries state through an episode adds to its learner's update."""

from collections.abc import Callable

from jax import Array

from fractile.agents.forward import Pass
from fractile.maths.randomness import Stream
from fractile.networks.network import Network
from fractile.replay.readers import Batch
from fractile.replay.ring import Columns, Cursor, Ring
from fractile.timestep import Tick


class Hook:
    def observed(self, network: Network, batch: Batch) -> Network:
        """With running statistics that have seen this batch."""
        return network

    def prepared(self, network: Network, batch: Batch, stream: Stream) -> Batch:
        """The batch as the passes read it."""
        return batch

    def attach(self, now: Pass, following: Pass, batch: Batch) -> Callable[[], Array] | None:
        """May give one network's two passes their features. What the result computes is passed to `updated`."""
        return None

    def updated(self, columns: Columns, batch: Batch, result: Array) -> Columns:
        """The replay's columns that change once this batch from it has been learned from."""
        return {}

    def written(self, network: Network, ring: Ring, columns: Columns, before: Cursor, tick: Tick) -> Columns:
        """The replay's columns that change once a tick has been stored."""
        return {}
