"""Several environments that step side by side, driven from the host."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Num

from fractile.envs.wrappers import Statistics, adopt_statistics, running_statistics
from fractile.spaces.task import Task
from fractile.timestep import Leaves, VectorStep

SeedOf = Callable[[int, int], int]  # A seed, from an environment's index and its count of earlier episodes.
Snapshot = dict[str, np.ndarray]
Actions = Num[np.ndarray, "env *dimension"]
Flags = Bool[np.ndarray, " env"]


class VectorEnv(abc.ABC):
    """Actions are in the form that `timestep.Action` describes. The returned arrays belong to the caller."""

    task: Task
    num_envs: int

    @abc.abstractmethod
    def reset(self, seed_of: SeedOf) -> VectorStep:
        """Begins an episode in every environment."""

    @abc.abstractmethod
    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        """With `live`, the caller ignores the other environments, so they need not step."""

    def given_keys(self) -> set[str]:
        """The keys that `info` has held, while any key of a limit was yet to come."""
        return set()

    def snapshot(self) -> Snapshot:
        return {}

    def restore(self, snapshot: Snapshot, seed_of: SeedOf) -> bool:
        """Returns to the snapshot's moment, and says whether that worked."""
        return False

    def statistics(self) -> Statistics:
        """The running statistics of the first environment's normalising wrappers."""
        return {}

    def adopt(self, statistics: Statistics, frozen: bool) -> None:  # noqa: B027
        """Sets those statistics in every environment. Frozen ones last until `close`."""

    def close(self) -> None:  # noqa: B027
        pass


class GymEnvs(VectorEnv):
    """Gymnasium environments in this process."""

    def __init__(self, task: Task, num_envs: int, envs: Sequence[Any]) -> None:
        self.task, self.num_envs, self.envs = task, num_envs, envs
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


def reset_step(obs: Leaves, mask: Any, xp: Any = np, limits: int = 0) -> VectorStep:
    no = xp.zeros(len(obs[0]), bool)
    costs = xp.zeros((len(no), limits), "float32") if limits else None
    return VectorStep(no, xp.zeros(len(no), "float32"), no, no, obs, mask, ~no, obs, mask, costs=costs)
