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
from fractile.envs.vector_env import Actions, Flags, GymEnvs, SeedOf, reset_step
from fractile.envs.wrappers import members_have
from fractile.errors import FractileError
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task
from fractile.spaces.values import checked_flags, checked_rewards
from fractile.timestep import Leaves, VectorStep, where_rows

# An AsyncVectorEnv without shared memory keeps these flags across a reset, and would reset again at the next step.
_PENDING_RESETS: WeakKeyDictionary[Any, Flags] = WeakKeyDictionary()


def autoreset_mode(env: gymnasium.vector.VectorEnv) -> AutoresetMode:
    # The attribute comes first: some environments share one metadata dict between all their instances.
    own = getattr(env.unwrapped, "autoreset_mode", None)
    return AutoresetMode(own or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def vector_mask_method(env: gymnasium.vector.VectorEnv) -> Callable[[], Any] | None:
    """What gives a mask for each env: the vector environment's own method, or its members'."""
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
        cost_keys: Sequence[str] = (),
    ) -> None:
        super().__init__(task, env.num_envs, [env])
        self.env, self._life_loss_terminal = env, life_loss_terminal
        self._reader = Reader(task, info_keys, cost_keys)
        self._mode, inner, self._mask_method = autoreset_mode(env), env.unwrapped, vector_mask_method(env)
        if self._mode == AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv):
            # It resets before it copies the last observation, which is lost if the environment reuses its buffer.
            self._on_close.callback(setattr, inner, "envs", inner.envs)
            inner.envs = [TransformObservation(one, deepcopy, None) for one in inner.envs]

    def reset(self, seed_of: SeedOf) -> VectorStep:
        obs, info = self.env.reset(seed=self._seed(seed_of))
        self._awaiting_reset = _PENDING_RESETS.get(self.env.unwrapped, np.zeros(self.num_envs, bool))
        self._lives = np.array(info.get("lives", 0))
        leaves = self._leaves(obs, (self.num_envs,))
        self._reader.note_keys(info)
        masks = self._masks(leaves, info, np.zeros(self.num_envs, bool))
        return reset_step(leaves, masks, limits=len(self._reader.cost_keys))

    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        obs, reward, terminated, truncated, info = self.env.step(self.task.actions.actions(actions))
        batch, stepped, infos = (self.num_envs,), ~self._awaiting_reset, None
        terminal = checked_flags("terminated", terminated, batch)
        ended = terminal | checked_flags("truncated", truncated, batch)
        if self._life_loss_terminal:
            lives, self._lives = self._lives, np.array(info.get("lives", 0))
            terminal |= stepped & ~ended & (self._lives < lives)
        leaves = self._leaves(obs, batch)
        reached = current = leaves, self._masks(leaves, info, ended)
        restarted, costs = ended, None
        last = info.get("final_info", info) if self._mode == AutoresetMode.SAME_STEP else info
        if self._reader.cost_keys:
            given = (self._of_env(last if end else info, index) for index, end in enumerate(ended))
            costs = np.array([self._reader.costs(own if moved else {}) for own, moved in zip(given, stepped)], "f")
        if ended.any():
            own = [self._reader.figures(self._of_env(last, index)) if end else None for index, end in enumerate(ended)]
            infos = ending_figures(own)
        if self._mode == AutoresetMode.NEXT_STEP:
            restarted, self._awaiting_reset = self._awaiting_reset, ended
            if not getattr(self.env.unwrapped, "shared_memory", True):
                _PENDING_RESETS[self.env.unwrapped] = ended
        elif ended.any() and self._mode == AutoresetMode.SAME_STEP:
            reached = self._final(*current, info, ended, terminal)
        elif ended.any():
            current = self._after_reset(*reached, ended)
        return VectorStep(
            stepped, checked_rewards(reward, batch), terminal, ended, *reached, restarted, *current, infos, costs=costs
        )

    def given_keys(self) -> set[str]:
        return {key for key in self._reader.given_keys if not key.startswith("_") or key in self._reader.cost_keys}

    def _seed(self, seed_of: SeedOf) -> Any:
        return seed_of(0, 0) >> 2  # Some take only 31 bits, and add the environment's index.

    def _leaves(self, obs: Any, batch: tuple[int, ...]) -> Leaves:
        return self._reader.obs(obs, batch)

    def _of_env(self, info: dict[str, Any], env_index: int) -> dict[str, Any]:
        """One environment's `info`. A vector environment has an array for each key, and a mask under _key."""
        given = {key: values for key, values in info.items() if f"_{key}" not in info or info[f"_{key}"][env_index]}
        return {
            key: self._of_env(values, env_index) if isinstance(values, dict) else values[env_index]
            for key, values in given.items()
            if isinstance(values, dict)
            or (getattr(values, "ndim", isinstance(values, list | tuple)) and len(values) == self.num_envs)
        }

    def _masks(self, obs: Leaves, info: dict[str, Any], excused: Flags) -> Any:
        if not self.task.masked and mask_in(info) is None:
            return None
        masks = {key: values for key, values in info.items() if str(key).removeprefix("_") in (MASK_KEY, MASK_METHOD)}
        by_method = cache(self._mask_method) if self._mask_method else None

        def of_env(env_index: int) -> Any:
            method = None if by_method is None else lambda: by_method()[env_index]
            return self._reader.legal(
                tuple(leaf[env_index] for leaf in obs), self._of_env(masks, env_index), excused[env_index], method
            )

        return np.array([of_env(env_index) for env_index in range(self.num_envs)])

    def _final(self, obs: Leaves, mask: Any, info: dict[str, Any], ended: Flags, terminal: Flags) -> tuple[Leaves, Any]:
        final = tuple(leaf.copy() for leaf in obs)
        for env_index in np.flatnonzero(ended):
            for leaf, frame in zip(final, self._leaves(info["final_obs"][env_index], ())):
                leaf[env_index] = frame
        if mask is None:
            return final, None
        if self._mask_method and mask_in(info) is None and self.task.observations.mask_leaf is None:
            if (ended & ~terminal).any():
                raise FractileError(
                    f"In same-step mode, {MASK_METHOD}() cannot give the mask of a truncated episode's last state. Use "
                    f'another autoreset mode, or give the mask as info["{MASK_KEY}"].'
                )
            return final, mask
        return final, where_rows(ended, self._masks(final, info.get("final_info", {}), np.ones_like(ended)), mask)

    def _after_reset(self, obs: Leaves, mask: Any, ended: Flags) -> tuple[Leaves, Any]:
        fresh, info = self.env.reset(options={"reset_mask": ended.copy()})
        self._lives = np.where(ended, info.get("lives", 0), self._lives)
        obs = tuple(where_rows(ended, new, old) for new, old in zip(self._leaves(fresh, (self.num_envs,)), obs))
        return obs, None if mask is None else where_rows(ended, self._masks(obs, info, ~ended), mask)
