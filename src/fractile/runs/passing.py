"""The form in which the host loop's state goes from one compiled call to the next."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fractile.agents.agent import AgentState
from fractile.kernels.packing import Packed, Packing
from fractile.networks.architecture import Params


@dataclass(frozen=True)
class Passing:
    """As it is, so that acting can read its weights."""

    def passed(self, state: AgentState, xp: Any = np) -> Any:
        return state

    def state(self, passed: Any, xp: Any = np) -> AgentState:
        return passed

    def handed_over(self, params: dict[str, Params]) -> Any:
        """What the call gives to `HostActing.updated`."""
        return None


@dataclass(frozen=True)
class PackedPassing(Passing):
    """In a few arrays, and with a copy of the weights for acting."""

    whole: Packing
    weights: Packing

    def passed(self, state: AgentState, xp: Any = np) -> Packed:
        return self.whole.packed(state, xp)

    def state(self, passed: Packed, xp: Any = np) -> AgentState:
        return self.whole.unpacked(passed, xp)

    def handed_over(self, params: dict[str, Params]) -> dict[str, Array]:
        return self.weights.packed(params, jnp).vectors
