"""Atari games, through ALE's own vector environment."""

import os
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from fractile.config.settings.run import RunSettings
from fractile.envs.gym_vector import GymVectorEnv
from fractile.envs.vector_env import SeedOf
from fractile.errors import FractileError, import_extra, suggestion
from fractile.spaces.task import Task
from fractile.system.cores import THREADS
from fractile.timestep import Leaves

FRAMES_PER_STEP = 4


def atari_game(env_id: str) -> str:
    ale = import_extra("ale_py", "atari", env_id)
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    games = {name: spec.kwargs["game"] for name, spec in gymnasium.registry.items() if name.startswith("ALE/")}
    if env_id not in games:
        raise FractileError(f"There is no Atari game {env_id}. {suggestion(env_id, games)}")
    return games[env_id]


class AtariEnvs(GymVectorEnv):
    """Gives single grey frames and whole games. Stacking, clipping and lost lives are the learner's business, since
    ALE would hide the score and restart the game."""

    def __init__(self, game: str, num_envs: int, settings: RunSettings) -> None:
        self.options = {
            "game": game,
            "num_envs": num_envs,
            # A cluster's task has fewer cores than ALE would see.
            "num_threads": settings.workers or min(num_envs, int(os.environ.get(THREADS, "0"))),
            "frameskip": FRAMES_PER_STEP,
            "max_num_frames_per_episode": settings.max_episode_frames,
            "repeat_action_probability": settings.sticky_actions,
            "full_action_space": settings.full_action_space,
            "autoreset_mode": AutoresetMode.SAME_STEP,
            "img_height": settings.frame_size,
            "img_width": settings.frame_size,
            "stack_num": 1,
            "noop_max": settings.noop_max,
            "reward_clipping": False,
            "use_fire_reset": settings.fire_reset,
        }
        with mock.patch.dict(gymnasium.vector.VectorEnv.metadata):  # ALE writes its autoreset mode into every class's.
            env = import_extra("ale_py", "atari", game).AtariVectorEnv(**self.options)
        self.frame_space = gymnasium.spaces.Box(0, 255, (settings.frame_size,) * 2, np.uint8)
        task = Task.of(self.frame_space, env.single_action_space)
        super().__init__(env, task, settings.life_loss_terminal, settings.info_keys, settings.cost_keys)

    def close(self) -> None:
        self.env.close()

    def _seed(self, seed_of: SeedOf) -> Any:
        return np.array([seed_of(env_index, 0) >> 1 for env_index in range(self.num_envs)], np.int32)

    def _leaves(self, obs: Any, batch: tuple[int, ...]) -> Leaves:
        return (obs[..., 0, :, :],)
