"""One Gymnasium environment, with the record from which its episode can be played again."""

import struct
import zlib
from array import array
from typing import Any

import gymnasium
import numpy as np

from fractile.envs.vector_env import legal_by_info
from fractile.errors import FractileError
from fractile.spaces.task import Task

MAX_RECORDED_STEPS = 200_000  # A longer episode cannot be restored, so that memory stays flat if it never ends.
_REWARD = struct.Struct("<d")


class Lane:
    """`obs` and `mask` are always those to act on. `fingerprint` is a checksum of the episode so far."""

    def __init__(self, env: gymnasium.Env[Any, Any], task: Task, life_loss_terminal: bool) -> None:
        self.env, self._task, self._life_loss_terminal = env, task, life_loss_terminal
        self.episode = 0
        self.actions = array("h")

    def reset(self, seed: int) -> None:
        obs, info = reset_result(self.env.reset(seed=seed))
        self.actions, self.fingerprint = array("h"), 0
        self._see(obs, info, 0.0, ended=False)

    def step(self, action: int) -> tuple[float, bool, bool]:
        """The reward, whether the discount is cut, and whether the episode ended."""
        result = self.env.step(self._task.actions.action(action))
        if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], dict)):
            raise FractileError(
                "The environment's step must return (obs, reward, terminated, truncated, info), where info is a dict."
            )
        obs, reward, terminated, truncated, info = result
        reward, lives, ended = _number(reward), self._lives, bool(terminated or truncated)
        self._see(obs, info, reward, ended)
        if len(self.actions) < MAX_RECORDED_STEPS:
            self.actions.append(action)
        return reward, bool(terminated) or self._lives < lives, ended

    def replayed(self, seed: int, actions: list[int], fingerprint: int) -> bool:
        """Plays an episode again, and says whether it gave the same observations and rewards."""
        if len(actions) >= MAX_RECORDED_STEPS:
            return False
        self.reset(seed)
        try:
            for action in actions:
                if (self.mask is not None and not self.mask[action]) or self.step(action)[2]:
                    return False
        except Exception:  # The episode has taken another course, in which the environment refuses these actions.
            return False
        return self.fingerprint == fingerprint

    def _see(self, obs: Any, info: dict[str, Any], reward: float, ended: bool) -> None:
        self.obs = self._task.observations.flatten(obs)
        self.fingerprint = zlib.crc32(_REWARD.pack(reward), self.fingerprint)
        for leaf in self.obs:
            self.fingerprint = zlib.crc32(leaf.tobytes(), self.fingerprint)
        self.mask = legal_by_info(self._task, self.obs, info, ended)
        self._lives = int(info.get("lives", 0)) if self._life_loss_terminal else 0


def reset_result(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise FractileError("The environment's reset must return (obs, info), where info is a dict.")
    return result


def _number(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise FractileError(f"A reward must be one number, and the environment paid {reward!r}.") from None
