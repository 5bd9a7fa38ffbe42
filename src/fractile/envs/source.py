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
    fixed_num_envs: int | None = None  # Set where the number of environments cannot be chosen.
    lone: Any = None  # The user's own object, unwrapped, where training and evaluation must share it.
    max_eval_envs = 10
    survey_envs = 2  # Making a copy may be slow, and two are made anyway.
    copy_seconds = 0.0  # How long it takes to make one.
    is_restorable = True  # Whether a resumed run may expect its episodes back.
    shortage = ""  # Why a second copy could not be made.
    notes: tuple[str, ...] = ()  # What the user should know before training on it.

    @abc.abstractmethod
    def spaces(self, settings: RunSettings) -> Spaces:
        """The observation and action spaces of a single environment."""

    @abc.abstractmethod
    def task(self, settings: RunSettings) -> Task: ...

    @abc.abstractmethod
    def vector_env(self, num_envs: int, settings: RunSettings) -> VectorEnv: ...

    def evaluation_env(self, episodes: int, settings: RunSettings) -> VectorEnv:
        return self.vector_env(min(episodes, self.max_eval_envs), settings)

    def affordable_envs(self, wanted: int, seconds: float) -> int:
        """As many as can be made in so many seconds."""
        return int(max(1, min(wanted, seconds / max(self.copy_seconds, 1e-9))))

    def close(self) -> None:  # noqa: B027
        pass
