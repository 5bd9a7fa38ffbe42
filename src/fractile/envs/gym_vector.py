"""A Gymnasium vector environment, in any of its three autoreset modes."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

from fractile.envs.vector_env import Actions, Flags, SeedOf, VectorEnv, first_tick, legal_by_info
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick, choose_lanes


def autoreset_mode(env: gymnasium.vector.VectorEnv) -> AutoresetMode:
    # The attribute comes first: some environments share one metadata dict between all their instances.
    own = getattr(env.unwrapped, "autoreset_mode", None)
    return AutoresetMode(own or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


class GymVectorEnv(VectorEnv):
    """It seeds its own episodes after the first, so it cannot be restored. It leaves the environment open."""

    def __init__(self, env: gymnasium.vector.VectorEnv, task: Task, life_loss_terminal: bool = False) -> None:
        self.env, self.task, self.lanes, self._life_loss_terminal = env, task, env.num_envs, life_loss_terminal
        self._mode, inner = autoreset_mode(env), env.unwrapped
        self._members = None
        if self._mode == AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv):
            # It resets before it copies the last observation, which is lost if the environment reuses its buffer.
            self._members, inner.envs = inner.envs, [TransformObservation(one, deepcopy, None) for one in inner.envs]

    def reset(self, seed_of: SeedOf) -> Tick:
        obs, info = self.env.reset(seed=self._seed(seed_of))
        self._awaiting_reset = np.zeros(self.lanes, bool)
        self._lives = np.array(info.get("lives", 0))
        leaves = self._leaves(obs, (self.lanes,))
        return first_tick(leaves, self._masks(leaves, info, self._awaiting_reset))

    def step(self, actions: Actions, live: Flags | None = None) -> Tick:
        obs, reward, terminated, truncated, info = self.env.step(self.task.actions.table[actions])
        cut = np.array(terminated, bool)
        ended, stepped = cut | np.asarray(truncated, bool), ~self._awaiting_reset
        if self._life_loss_terminal:
            lives, self._lives = self._lives, np.array(info.get("lives", 0))
            cut |= stepped & ~ended & (self._lives < lives)
        leaves = self._leaves(obs, (self.lanes,))
        reached = current = leaves, self._masks(leaves, info, ended)
        restarted = ended
        if self._mode == AutoresetMode.NEXT_STEP:
            restarted, self._awaiting_reset = self._awaiting_reset, ended
        elif ended.any() and self._mode == AutoresetMode.SAME_STEP:
            reached = self._final(*current, info, ended)
        elif ended.any():
            current = self._after_reset(*reached, ended)
        return Tick(stepped, np.array(reward, np.float32), cut, ended, *reached, restarted, *current)

    def close(self) -> None:
        if self._members is not None:
            self.env.unwrapped.envs = self._members  # type: ignore[attr-defined]

    def _seed(self, seed_of: SeedOf) -> Any:
        return seed_of(0, 0) >> 2  # Some take only 31 bits, and add the lane's number.

    def _leaves(self, obs: Any, batch: tuple[int, ...]) -> Leaves:
        return self.task.observations.flatten(obs, batch)

    def _masks(self, obs: Leaves, info: dict[str, Any], excused: Flags) -> Any:
        def of_lane(lane: int) -> Any:
            given = MASK_KEY in info and (f"_{MASK_KEY}" not in info or info[f"_{MASK_KEY}"][lane])
            own = {MASK_KEY: info[MASK_KEY][lane]} if given else {}
            return legal_by_info(self.task, tuple(leaf[lane] for leaf in obs), own, excused[lane])

        return np.array([of_lane(lane) for lane in range(self.lanes)]) if self.task.masked or MASK_KEY in info else None

    def _final(self, obs: Leaves, mask: Any, info: dict[str, Any], ended: Flags) -> tuple[Leaves, Any]:
        final = tuple(leaf.copy() for leaf in obs)
        for lane in np.flatnonzero(ended):
            for leaf, frame in zip(final, self._leaves(info["final_obs"][lane], ())):
                leaf[lane] = frame
        if mask is None:
            return final, None
        return final, choose_lanes(ended, self._masks(final, info.get("final_info", {}), np.ones_like(ended)), mask)

    def _after_reset(self, obs: Leaves, mask: Any, ended: Flags) -> tuple[Leaves, Any]:
        fresh, info = self.env.reset(options={"reset_mask": ended.copy()})
        self._lives = np.where(ended, info.get("lives", 0), self._lives)
        obs = tuple(choose_lanes(ended, new, old) for new, old in zip(self._leaves(fresh, (self.lanes,)), obs))
        return obs, None if mask is None else choose_lanes(ended, self._masks(obs, info, ~ended), mask)
