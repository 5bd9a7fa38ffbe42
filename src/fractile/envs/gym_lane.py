"""One Gymnasium environment, with the record from which its episode can be played again."""

import zlib
from array import array
from typing import Any

import gymnasium
import numpy as np

from fractile.envs.bank import legal_by_info
from fractile.errors import FractileError
from fractile.spaces.task import Task

MAX_RECORDED_STEPS = 200_000  # A longer episode cannot be restored, so that memory stays flat if it never ends.


class Lane:
    """`obs` and `mask` are always those to act on."""

    def __init__(self, env: gymnasium.Env[Any, Any], task: Task, life_loss_terminal: bool) -> None:
        self.env, self._task, self._life_loss_terminal = env, task, life_loss_terminal
        self.episode = 0
        self.actions = array("h")

    def reset(self, seed: int) -> None:
        obs, info = reset_result(self.env.reset(seed=seed))
        self.actions, self._return = array("h"), 0.0
        self._see(obs, info, ended=False)

    def step(self, action: int) -> tuple[float, bool, bool]:
        """The reward, whether the discount is cut, and whether the episode ended."""
        result = self.env.step(self._task.actions.action(action))
        if len(result) != 5:
            raise FractileError("The environment's step must return (obs, reward, terminated, truncated, info).")
        obs, reward, terminated, truncated, info = result
        reward, lives, ended = _number(reward), self._lives, bool(terminated or truncated)
        self._see(obs, info, ended)
        self._return += reward
        if len(self.actions) < MAX_RECORDED_STEPS:
            self.actions.append(action)
        return reward, bool(terminated) or self._lives < lives, ended

    def fingerprint(self) -> int:
        return zlib.crc32(b"".join(part.tobytes() for part in (*self.obs, np.float64(self._return))))

    def replayed(self, seed: int, actions: list[int], fingerprint: int) -> bool:
        """Plays an episode again, and says whether it led to the same observation and return."""
        if len(actions) >= MAX_RECORDED_STEPS:
            return False
        self.reset(seed)
        for action in actions:
            if (self.mask is not None and not self.mask[action]) or self.step(action)[2]:
                return False
        return self.fingerprint() == fingerprint

    def _see(self, obs: Any, info: dict[str, Any], ended: bool) -> None:
        self.obs = self._task.observations.flatten(obs)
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
