"""In place of an environment, for a run that has only logs."""

from collections.abc import Callable

from fractile.config.settings.run import RunSettings
from fractile.envs.source import Source, Spaces
from fractile.envs.vector_env import VectorEnv
from fractile.errors import FractileError
from fractile.spaces.task import Task

NOTHING_TO_PLAY = "There is no environment to play in. Give one, or judge the policy with `fractile estimate`."


class NoEnvironment(Source):
    def __init__(self, task: Callable[[RunSettings], Task]) -> None:
        self._task = task

    def task(self, settings: RunSettings) -> Task:
        return self._task(settings)

    def spaces(self, settings: RunSettings) -> Spaces:
        raise FractileError(NOTHING_TO_PLAY)

    def vector_env(self, num_envs: int, settings: RunSettings) -> VectorEnv:
        raise FractileError(NOTHING_TO_PLAY)
