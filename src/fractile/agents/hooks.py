"""Hooks: what a recurrent state, a stock or a limit adds to its learner's update."""

from collections.abc import Callable

from jax import Array

from fractile.agents.forward import Pass
from fractile.maths.randomness import KeySequence
from fractile.networks.network import Network
from fractile.replay.readers import Batch
from fractile.replay.ring import Columns, Cursor, Ring
from fractile.timestep import VectorStep


class Hook:
    def played(self, network: Network, step: VectorStep, steps: Array, ages: Array) -> Network:
        """The network after a vector step. `ages` counts each episode's steps before it. Acting must not change."""
        return network

    def observed(self, network: Network, batch: Batch) -> Network:
        """The network, with its running statistics updated by this batch."""
        return network

    def prepared(self, network: Network, batch: Batch, rng: KeySequence) -> Batch:
        """The batch, with any further inputs that the forward passes need."""
        return batch

    def attach(self, now: Pass, following: Pass, batch: Batch) -> Callable[[], Array] | None:
        """May supply the features of a network's two passes. The returned function's result goes to `updated`."""
        return None

    def updated(self, columns: Columns, batch: Batch, result: Array) -> Columns:
        """The replay columns to overwrite after an update on this batch."""
        return {}

    def written(self, network: Network, ring: Ring, columns: Columns, before: Cursor, step: VectorStep) -> Columns:
        """The replay columns to overwrite after a vector step has been stored."""
        return {}

    def metrics(self, network: Network) -> dict[str, Array]:
        """Values for the log."""
        return {}
