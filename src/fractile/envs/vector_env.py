"""Several environments that step side by side, driven from the host."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from fractile.errors import FractileError
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick

SeedOf = Callable[[int, int], int]  # From a lane and the number of episodes that it has begun before.
Snapshot = dict[str, np.ndarray]
Actions = Int[np.ndarray, " lane"]
Flags = Bool[np.ndarray, " lane"]


class VectorEnv(abc.ABC):
    """Actions are numbers from 0. The arrays of a tick belong to the caller."""

    task: Task
    lanes: int

    @abc.abstractmethod
    def reset(self, seed_of: SeedOf) -> Tick:
        """Begins an episode in every lane."""

    @abc.abstractmethod
    def step(self, actions: Actions, live: Flags | None = None) -> Tick:
        """With `live`, the caller plays one episode a lane, and ignores the other lanes. They need not move."""

    def snapshot(self) -> Snapshot:
        return {}

    def restore(self, snapshot: Snapshot, seed_of: SeedOf) -> bool:
        """Returns to the snapshot's moment, and says whether that worked."""
        return False

    def close(self) -> None:  # noqa: B027
        pass


def first_tick(obs: Leaves, mask: Any, xp: Any = np) -> Tick:
    no = xp.zeros(len(obs[0]), bool)
    return Tick(no, xp.zeros(len(no), "float32"), no, no, obs, mask, ~no, obs, mask)


def legal_by_info(task: Task, obs: Leaves, info: Mapping[str, Any], ended: bool) -> Bool[np.ndarray, " action"] | None:
    """One environment's legal actions. An episode's last observation may come without a mask."""
    legal = task.legal(obs, info.get(MASK_KEY))
    if legal is None and task.masked and ended:
        return np.ones(task.actions.count, bool)
    if (legal is not None) != task.masked:
        raise FractileError(
            f'The environment gives info["{MASK_KEY}"] only at times. Give it from both reset and step, every time.'
        )
    return legal
