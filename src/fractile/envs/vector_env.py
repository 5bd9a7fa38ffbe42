"""Several environments that step side by side, driven from the host."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Num

from fractile.envs.wrappers import Statistics, adopt_statistics, running_statistics
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick

SeedOf = Callable[[int, int], int]  # From a lane and the number of episodes that it has begun before.
Snapshot = dict[str, np.ndarray]
Actions = Num[np.ndarray, "lane *dimension"]
Flags = Bool[np.ndarray, " lane"]


class VectorEnv(abc.ABC):
    """Actions are in the form that `timestep.Played` describes. The arrays of a tick belong to the caller."""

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

    def statistics(self) -> Statistics:
        """What the first lane's wrappers have learned of its observations and rewards."""
        return {}

    def adopt(self, statistics: Statistics, frozen: bool) -> None:  # noqa: B027
        """Gives every lane's wrappers those statistics. Frozen ones last until `close`."""

    def close(self) -> None:  # noqa: B027
        pass


class GymEnvs(VectorEnv):
    """Those that are Gymnasium's objects in this process."""

    def __init__(self, task: Task, lanes: int, envs: Sequence[Any]) -> None:
        self.task, self.lanes, self.envs = task, lanes, envs
        self._on_close = contextlib.ExitStack()

    def statistics(self) -> Statistics:
        return running_statistics(self.envs[0])

    def adopt(self, statistics: Statistics, frozen: bool) -> None:
        for env in self.envs:
            undo = adopt_statistics(env, statistics, frozen)
            if frozen:
                self._on_close.callback(undo)

    def close(self) -> None:
        self._on_close.close()


def first_tick(obs: Leaves, mask: Any, xp: Any = np) -> Tick:
    no = xp.zeros(len(obs[0]), bool)
    return Tick(no, xp.zeros(len(no), "float32"), no, no, obs, mask, ~no, obs, mask)
