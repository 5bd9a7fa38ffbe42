"""The contract of whatever the user gave as an environment."""

import abc
from typing import Any

import gymnasium

from fractile.config.settings.run import RunSettings
from fractile.envs.vector_env import VectorEnv
from fractile.spaces.task import Task

Spaces = tuple[gymnasium.Space[Any], gymnasium.Space[Any]]


class Source(abc.ABC):
    game = ""  # "atari" or "minatar".
    fixed_lanes: int | None = None  # Set where there are this many lanes, however many are asked for.
    lone: Any = None  # The user's own object, unwrapped, where training and evaluation must share it.
    evaluation_lanes = 10
    shortage = ""  # Why there is only one, where a second could not be made.
    notes: tuple[str, ...] = ()  # What the user should know before training on it.

    @abc.abstractmethod
    def spaces(self, settings: RunSettings) -> Spaces:
        """Of one environment's observations and actions."""

    @abc.abstractmethod
    def task(self, settings: RunSettings) -> Task: ...

    @abc.abstractmethod
    def vector_env(self, lanes: int, settings: RunSettings) -> VectorEnv: ...

    def evaluation_env(self, episodes: int, settings: RunSettings) -> VectorEnv:
        return self.vector_env(min(episodes, self.evaluation_lanes), settings)

    def close(self) -> None:  # noqa: B027
        pass
