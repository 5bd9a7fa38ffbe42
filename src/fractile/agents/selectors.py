"""Selectors: how a network chooses its action, in play and for a bootstrap target."""

import abc
from typing import TYPE_CHECKING

import equinox as eqx
from jax import Array
from jaxtyping import Float

from fractile.maths.choice import greedy, normalized_variance
from fractile.maths.loss import Loss
from fractile.timestep import Action

if TYPE_CHECKING:
    from fractile.agents.context import Context
    from fractile.agents.forward import Pass


class Selector(eqx.Module):
    """A new selector needs only `best_action`. Its arrays are trained by its `losses`, and have no target copy."""

    @abc.abstractmethod
    def best_action(self, forward: "Pass") -> Action:
        """The policy's action at each observation. It must be deterministic, and among `forward.candidates`."""

    def sample(self, forward: "Pass", key: Array) -> tuple[Action, Float[Array, " batch"] | None]:
        """The action that a target bootstraps from, and any bonus that is added to its value."""
        return self.best_action(forward), None

    def losses(self, context: "Context") -> dict[str, Loss]:
        """What trains the selector's own arrays."""
        return {}

    def metrics(self, forward: "Pass") -> dict[str, Array]:
        """Values for the log."""
        return {}


class Greedy(Selector):
    """The candidate with the highest score, where all actions can be listed."""

    def best_action(self, forward: "Pass") -> Action:
        return greedy(forward.scores(), forward.candidates)

    def metrics(self, forward: "Pass") -> dict[str, Array]:
        return {"normalized_variance": normalized_variance(forward.atoms().variance(), forward.mask)}
