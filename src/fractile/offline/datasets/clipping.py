"""Logs hold the actions that a policy gave, and environments clip those to their bounds inside `step`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fractile.errors import FractileError, warn
from fractile.spaces.actions import ActionSpace
from fractile.spaces.factored_actions import FactoredActions
from fractile.timestep import Action

_REACH = 1.0  # How far outside an action may lie, as a share of its range. Further suggests other units.


@dataclass
class Clipping:
    clipped: int = 0
    read: int = 0

    def numbers(self, spec: ActionSpace, actions: Any, count: int) -> Action:
        if not isinstance(spec, FactoredActions):
            return spec.numbers(actions, count)
        values = spec.values_of(actions, count)
        try:
            numbers = spec.clipped(values, _REACH)
        except FractileError as error:
            raise FractileError(f"{error} That is too far to clip. Check its units, or clip it in the logs.") from None
        self.clipped += int(np.any(spec.is_outside(values), axis=1).sum())
        self.read += count
        return numbers

    def report(self, whose: str) -> None:
        if self.clipped:
            warn(f"{self.clipped:,} of {self.read:,} actions in {whose} lay outside their bounds, and are clipped.")
