"""A Gymnasium vector environment, in any of its three autoreset modes."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

from fractile.envs.reading import MASK_METHOD, Reader, ending_figures, mask_in
from fractile.envs.vector_env import Actions, Flags, GymEnvs, SeedOf, first_tick
from fractile.envs.wrappers import members_have
from fractile.errors import FractileError
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task
from fractile.spaces.values import checked_flags, checked_rewards
from fractile.timestep import Leaves, Tick, choose_lanes

# An AsyncVectorEnv without shared memory keeps these across a reset, so a lane's next step only resets it again.
_PENDING_RESETS: WeakKeyDictionary[Any, Flags] = WeakKeyDictionary()


def autoreset_mode(env: gymnasium.vector.VectorEnv) -> AutoresetMode:
    # The attribute comes first: some environments share one metadata dict between all their instances.
    own = getattr(env.unwrapped, "autoreset_mode", None)
    return AutoresetMode(own or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def vector_mask_method(env: gymnasium.vector.VectorEnv) -> Callable[[], Any] | None:
    """What gives a mask for each lane: the vector environment's own method, or its members'."""
    if callable(own := getattr(env, MASK_METHOD, None) or getattr(env.unwrapped, MASK_METHOD, None)):
        return own
    return partial(env.unwrapped.call, MASK_METHOD) if members_have(env, MASK_METHOD) else None  # type: ignore[attr-defined]


class GymVectorEnv(GymEnvs):
    """It seeds its own episodes after the first, so it cannot be restored. It leaves the environment open."""

    def __init__(
        self,
        env: gymnasium.vector.VectorEnv,
        task: Task,
        life_loss_terminal: bool = False,
        info_keys: Sequence[str] = (),
    ) -> None:
        super().__init__(task, env.num_envs, [env])
        self.env, self._life_loss_terminal, self._reader = env, life_loss_terminal, Reader(task, info_keys)
        self._mode, inner, self._mask_method = autoreset_mode(env), env.unwrapped, vector_mask_method(env)
        if self._mode == AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv):
            # It resets before it copies the last observation, which is lost if the environment reuses its buffer.
            self._on_close.callback(setattr, inner, "envs", inner.envs)
            inner.envs = [TransformObservation(one, deepcopy, None) for one in inner.envs]

    def reset(self, seed_of: SeedOf) -> Tick:
        obs, info = self.env.reset(seed=self._seed(seed_of))
        self._awaiting_reset = _PENDING_RESETS.get(self.env.unwrapped, np.zeros(self.lanes, bool))
        self._lives = np.array(info.get("lives", 0))
        leaves = self._leaves(obs, (self.lanes,))
        return first_tick(leaves, self._masks(leaves, info, np.zeros(self.lanes, bool)))

    def step(self, actions: Actions, live: Flags | None = None) -> Tick:
        obs, reward, terminated, truncated, info = self.env.step(self.task.actions.actions(actions))
        batch, stepped, infos = (self.lanes,), ~self._awaiting_reset, None
        cut = checked_flags("terminated", terminated, batch)
        ended = cut | checked_flags("truncated", truncated, batch)
        if self._life_loss_terminal:
            lives, self._lives = self._lives, np.array(info.get("lives", 0))
            cut |= stepped & ~ended & (self._lives < lives)
        leaves = self._leaves(obs, batch)
        reached = current = leaves, self._masks(leaves, info, ended)
        restarted = ended
        if ended.any():
            last = info.get("final_info", info) if self._mode == AutoresetMode.SAME_STEP else info
            infos = ending_figures(
                [self._reader.figures(self._of_lane(last, lane)) if end else None for lane, end in enumerate(ended)]
            )
        if self._mode == AutoresetMode.NEXT_STEP:
            restarted, self._awaiting_reset = self._awaiting_reset, ended
            if not getattr(self.env.unwrapped, "shared_memory", True):
                _PENDING_RESETS[self.env.unwrapped] = ended
        elif ended.any() and self._mode == AutoresetMode.SAME_STEP:
            reached = self._final(*current, info, ended, cut)
        elif ended.any():
            current = self._after_reset(*reached, ended)
        return Tick(stepped, checked_rewards(reward, batch), cut, ended, *reached, restarted, *current, infos)

    def _seed(self, seed_of: SeedOf) -> Any:
        return seed_of(0, 0) >> 2  # Some take only 31 bits, and add the lane's number.

    def _leaves(self, obs: Any, batch: tuple[int, ...]) -> Leaves:
        return self._reader.obs(obs, batch)

    def _of_lane(self, info: dict[str, Any], lane: int) -> dict[str, Any]:
        """A vector environment's `info` has an array for each key, and flags the lanes that gave it under _key."""
        given = {key: values for key, values in info.items() if f"_{key}" not in info or info[f"_{key}"][lane]}
        return {
            key: self._of_lane(values, lane) if isinstance(values, dict) else values[lane]
            for key, values in given.items()
            if isinstance(values, dict)
            or (getattr(values, "ndim", isinstance(values, list | tuple)) and len(values) == self.lanes)
        }

    def _masks(self, obs: Leaves, info: dict[str, Any], excused: Flags) -> Any:
        if not self.task.masked and mask_in(info) is None:
            return None
        masks = {key: values for key, values in info.items() if str(key).removeprefix("_") in (MASK_KEY, MASK_METHOD)}
        by_method = cache(self._mask_method) if self._mask_method else None

        def of_lane(lane: int) -> Any:
            method = None if by_method is None else lambda: by_method()[lane]
            return self._reader.legal(
                tuple(leaf[lane] for leaf in obs), self._of_lane(masks, lane), excused[lane], method
            )

        return np.array([of_lane(lane) for lane in range(self.lanes)])

    def _final(self, obs: Leaves, mask: Any, info: dict[str, Any], ended: Flags, cut: Flags) -> tuple[Leaves, Any]:
        final = tuple(leaf.copy() for leaf in obs)
        for lane in np.flatnonzero(ended):
            for leaf, frame in zip(final, self._leaves(info["final_obs"][lane], ())):
                leaf[lane] = frame
        if mask is None:
            return final, None
        if self._mask_method and mask_in(info) is None and self.task.observations.mask_leaf is None:
            if (ended & ~cut).any():
                raise FractileError(
                    f"In same-step mode, {MASK_METHOD}() cannot give the mask of a truncated episode's last state. Use "
                    f'another autoreset mode, or give the mask as info["{MASK_KEY}"].'
                )
            return final, mask
        return final, choose_lanes(ended, self._masks(final, info.get("final_info", {}), np.ones_like(ended)), mask)

    def _after_reset(self, obs: Leaves, mask: Any, ended: Flags) -> tuple[Leaves, Any]:
        fresh, info = self.env.reset(options={"reset_mask": ended.copy()})
        self._lives = np.where(ended, info.get("lives", 0), self._lives)
        obs = tuple(choose_lanes(ended, new, old) for new, old in zip(self._leaves(fresh, (self.lanes,)), obs))
        return obs, None if mask is None else choose_lanes(ended, self._masks(obs, info, ~ended), mask)
