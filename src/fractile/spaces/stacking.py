"""Frame stacks for acting. The replay builds the same stacks from single frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fractile.timestep import Leaves


@dataclass(frozen=True)
class Stacking:
    """A stack has the axes (lane, frame, ...), with the newest frame last. `xp` is NumPy or JAX's NumPy."""

    size: int = 1
    padding: str = "repeat"

    def start(self, obs: Leaves, xp: Any = np) -> Leaves:
        def stack(frame: Any) -> Any:
            filler = frame if self.padding == "repeat" else xp.zeros_like(frame)
            return xp.stack([filler] * (self.size - 1) + [frame], axis=1)

        return tuple(stack(frame) for frame in obs)

    def push(self, stacks: Leaves, obs: Leaves, xp: Any = np) -> Leaves:
        if self.size == 1:
            return tuple([frame[:, None] for frame in obs])
        return tuple(xp.concatenate([stack[:, 1:], frame[:, None]], axis=1) for stack, frame in zip(stacks, obs))

    def advance(self, stacks: Leaves, obs: Leaves, restarted: Any, xp: Any = np) -> Leaves:
        pushed = self.push(stacks, obs, xp)
        if self.size == 1 or (xp is np and not restarted.any()):
            return pushed
        return tuple(choose_lanes(restarted, new, old, xp) for new, old in zip(self.start(obs, xp), pushed))


def choose_lanes(condition: Any, if_true: Any, if_false: Any, xp: Any = np) -> Any:
    """`where` along the first axis."""
    return xp.where(condition.reshape(-1, *[1] * (if_true.ndim - 1)), if_true, if_false)
