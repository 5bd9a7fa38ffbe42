"""Discrete action spaces, numbered from 0."""

import contextlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Int

from fractile.errors import FractileError

MAX_ACTIONS = 4_096


@dataclass(frozen=True)
class ActionSpec:
    """Maps the network's action numbers to the space's own actions. The last component varies fastest."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str

    def __post_init__(self) -> None:
        if self.count > MAX_ACTIONS:
            count = f"{self.count:,}" if self.count < 10**30 else f"about 1e{math.log10(self.count):.0f}"
            raise FractileError(
                f"The action space has {count} actions, and the limit is {MAX_ACTIONS:,}: the network has an "
                "output for each. Offer fewer actions, or let the agent choose one component a step."
            )

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "ActionSpec":
        if isinstance(space, spaces.Discrete):
            sizes, starts = np.asarray(space.n), np.asarray(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec, space.start
        elif isinstance(space, spaces.MultiBinary):
            sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
        else:
            raise FractileError(
                f"fractile needs discrete actions (Discrete, MultiDiscrete or MultiBinary), and this environment has "
                f"{space}. Wrap it to offer a finite set, for example with gymnasium.wrappers.DiscretizeAction."
            )
        return cls(sizes.shape, tuple(sizes.ravel().tolist()), tuple(starts.ravel().tolist()), str(space.dtype))

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @cached_property
    def table(self) -> Int[np.ndarray, "action *shape"]:
        """The environment's action for each number."""
        components = np.stack(np.unravel_index(np.arange(self.count), self.sizes), axis=-1) + self.starts
        return components.reshape(self.count, *self.shape).astype(self.dtype)

    def action(self, number: int) -> Any:
        return self.table[number].copy() if self.shape else self.starts[0] + int(number)

    def numbers(self, actions: Int[np.ndarray, "batch *shape"]) -> Int[np.ndarray, " batch"]:
        components = np.reshape(actions, (len(actions), -1)).astype(np.int64) - self.starts
        return np.asarray(np.ravel_multi_index(tuple(components.T), self.sizes))

    def legal(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Bool[Any, "*batch action"]:
        """One flag per action, from a flag per action or, for several components, a flag per value of each."""
        several = len(self.sizes) > 1
        if several and isinstance(mask, tuple) and np.ndim(mask[0]) > len(batch):
            parts = [_flags(part, xp) for part in mask]
            if [part.shape for part in parts] != [(*batch, size) for size in self.sizes]:
                raise FractileError(f"The action mask must have one part per component, of sizes {self.sizes}.")
            return self._combined(xp.concatenate(parts, axis=-1), xp)
        mask = _flags(mask, xp)
        if several and mask.shape == (*batch, sum(self.sizes)):
            if sum(self.sizes) == self.count:
                raise FractileError(
                    f"An action mask of {self.count} flags is ambiguous here: it could flag each action, or each value "
                    f"of each component. Give an array of shape {self.sizes}, or a tuple with one mask per component."
                )
            return self._combined(mask, xp)
        if mask.shape not in ((*batch, self.count), (*batch, *self.sizes)):
            raise FractileError(
                f"The action mask has shape {mask.shape}, and must have shape {(*batch, self.count)}: "
                "one flag per action, true where it is legal."
            )
        return mask.reshape(*batch, self.count)

    def _combined(self, flags: Bool[Any, "*batch value"], xp: Any) -> Bool[Any, "*batch action"]:
        positions = self.table.reshape(self.count, -1) - self.starts + np.cumsum((0, *self.sizes[:-1]))
        return xp.all(flags[..., positions], axis=-1)


def _flags(mask: Any, xp: Any) -> Bool[Any, "*shape"]:
    """Other numbers are refused, since a list of legal actions or a mask of 0 and -inf would be misread."""
    with contextlib.suppress(TypeError, ValueError):
        values = xp.asarray(mask)
        flags = values != 0
        if xp is not np or values.dtype.kind == "b" or (flags == values).all():
            return flags
    raise FractileError(f"An action mask holds true or 1 where an action is legal, and else false or 0, not {mask!r}.")
