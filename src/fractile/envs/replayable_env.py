"""One Gymnasium environment, with the record from which its episode can be played again."""

import struct
import zlib
from array import array
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from fractile.envs.global_random import GlobalRandom
from fractile.envs.reading import MASK_METHOD, Reader
from fractile.errors import FractileError
from fractile.spaces.values import checked_flags, checked_rewards

MAX_RECORDED_STEPS = 200_000  # A longer episode cannot be restored, so that memory stays flat if it never ends.
_REWARD = struct.Struct("<d")
_BOOLEANS = (bool, np.bool_)


class ReplayableEnv:
    """`obs` and `mask` are always those to act on. `fingerprint` is a checksum of the episode so far."""

    def __init__(self, env: gymnasium.Env[Any, Any], reader: Reader, life_loss_terminal: bool) -> None:
        self.env, self._reader, self._life_loss_terminal = env, reader, life_loss_terminal
        self._mask_method = mask_method(env)
        self._masked = reader.task.masked or self._mask_method is not None
        self.episode = 0
        self._spec = reader.task.actions
        self._record: array[Any] = array("f" if reader.task.is_factored else "h")
        self._add = self._record.extend if reader.task.is_factored else self._record.append
        self._steps, self._random = 0, GlobalRandom()

    @property
    def actions(self) -> np.ndarray:
        """The actions of the episode so far."""
        return np.array(self._record).reshape(-1, *self._spec.number_shape)

    def reset(self, seed: int) -> None:
        if is_global := self._random.is_needed:
            self._random.seed(seed)
        obs, info = reset_result(
            self._random.call(self.env.reset, seed=seed) if is_global else self.env.reset(seed=seed)
        )
        del self._record[:]
        self._steps = self.fingerprint = 0
        self._reader.note_keys(info)
        self._see(obs, info, 0.0, ended=False)

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """Returns the reward, whether the step is terminal, and whether the episode ended."""
        own = self._spec.action(action)
        result = self._random.call(self.env.step, own) if self._random.is_needed else self.env.step(own)
        if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], dict)):
            raise FractileError(
                "The environment's step must return (obs, reward, terminated, truncated, info), where info is a dict."
            )
        obs, reward, terminated, truncated, info = result
        if not isinstance(reward, float | int | np.floating):  # The usual types need no check, and it would take long.
            reward = checked_rewards(reward)
        if not (type(terminated) in _BOOLEANS and type(truncated) in _BOOLEANS):
            terminated, truncated = checked_flags("terminated", terminated), checked_flags("truncated", truncated)
        reward, lives, ended = float(reward), self._lives, bool(terminated or truncated)
        self.figures = self._reader.figures(info) if ended else None
        self.costs = self._reader.costs(info) if self._reader.cost_keys else None
        self._see(obs, info, reward, ended)
        if self._steps < MAX_RECORDED_STEPS:
            self._add(action)
            self._steps += 1
        return reward, bool(terminated) or self._lives < lives, ended

    def replayed(self, seed: int, actions: list[Any], fingerprint: int) -> bool:
        """Plays an episode again, and says whether it gave the same observations and rewards."""
        if len(actions) >= MAX_RECORDED_STEPS:
            return False
        self.reset(seed)
        try:
            for action in actions:
                if not self._spec.allows(action, self.mask) or self.step(action)[2]:
                    return False
        except Exception:  # The episode has taken another course, in which the environment refuses these actions.
            return False
        return self.fingerprint == fingerprint

    def _see(self, obs: Any, info: dict[str, Any], reward: float, ended: bool) -> None:
        self.obs = self._reader.obs(obs)
        self.fingerprint = zlib.crc32(_REWARD.pack(reward), self.fingerprint)
        for leaf in self.obs:
            self.fingerprint = zlib.crc32(leaf.tobytes(), self.fingerprint)
        self.mask = self._reader.legal(self.obs, info, ended, self._mask_method) if info or self._masked else None
        self._lives = int(info.get("lives", 0)) if self._life_loss_terminal else 0


def reset_result(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise FractileError("The environment's reset must return (obs, info), where info is a dict.")
    return result


def mask_method(env: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr(MASK_METHOD) if env.has_wrapper_attr(MASK_METHOD) else None
    return method if callable(method) else None
