"""Gymnasium environments in this process. Every episode has its own seed, so its actions determine it."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from fractile.envs.reading import Reader, ending_figures
from fractile.envs.replayable_env import ReplayableEnv
from fractile.envs.vector_env import Actions, Flags, GymEnvs, SeedOf, Snapshot, reset_step
from fractile.spaces.task import Task
from fractile.timestep import Leaves, VectorStep


class SerialEnvs(GymEnvs):
    """It closes the environments only if they are `owned`, and not the user's own objects."""

    def __init__(
        self,
        envs: Sequence[gymnasium.Env[Any, Any]],
        task: Task,
        life_loss_terminal: bool = False,
        info_keys: Sequence[str] = (),
        cost_keys: Sequence[str] = (),
        owned: bool = True,
    ) -> None:
        super().__init__(task, len(envs), envs)
        self._reader = reader = Reader(task, info_keys, cost_keys)
        self._envs = [ReplayableEnv(env, reader, life_loss_terminal) for env in envs]
        self._all = np.ones(len(envs), bool)
        for env in envs if owned else ():
            self._on_close.callback(env.close)

    def reset(self, seed_of: SeedOf) -> VectorStep:
        self._seed_of = seed_of
        for index, env in enumerate(self._envs):
            env.episode = 0
            env.reset(seed_of(index, 0))
        return reset_step(*self._view(), limits=len(self._reader.cost_keys))

    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        stepped = (self._all if live is None else live).copy()
        moves = zip(self._envs, actions.tolist(), stepped.tolist())
        rewards, terminals, ends = zip(
            *[env.step(action) if moving else (0, False, False) for env, action, moving in moves]
        )
        reached = current = self._view()
        ended = np.array(ends)
        restarted = ended if live is None else np.zeros_like(ended)
        infos = (
            ending_figures([env.figures if end else None for env, end in zip(self._envs, ends)]) if any(ends) else None
        )
        if live is None and any(ends):
            for index in np.flatnonzero(ended).tolist():
                env = self._envs[index]
                env.episode += 1
                env.reset(self._seed_of(index, env.episode))
            current = self._view()
        outcomes = np.array(rewards, np.float32), np.array(terminals), ended
        return VectorStep(stepped, *outcomes, *reached, restarted, *current, infos, costs=self._costs(stepped))

    def given_keys(self) -> set[str]:
        return self._reader.given_keys

    def snapshot(self) -> Snapshot:
        return {
            "episode": np.array([env.episode for env in self._envs], np.int64),
            "fingerprint": np.array([env.fingerprint for env in self._envs], np.int64),
            "length": np.array([len(env.actions) for env in self._envs], np.int64),
            "actions": np.concatenate([env.actions for env in self._envs]),
        }

    def restore(self, snapshot: Snapshot, seed_of: SeedOf) -> bool:
        if "episode" not in snapshot:
            return False
        self._seed_of = seed_of
        records = np.split(snapshot["actions"], np.cumsum(snapshot["length"])[:-1])
        for index, (env, actions) in enumerate(zip(self._envs, records)):
            env.episode = int(snapshot["episode"][index])
            if not env.replayed(seed_of(index, env.episode), actions.tolist(), snapshot["fingerprint"][index]):
                return False
        return True

    def _costs(self, stepped: Flags) -> Any:
        if not (none := [0.0] * len(self._reader.cost_keys)):
            return None
        return np.array([env.costs if moved else none for env, moved in zip(self._envs, stepped.tolist())], np.float32)

    def _view(self) -> tuple[Leaves, Any]:
        obs = tuple([np.array(frames) for frames in zip(*[env.obs for env in self._envs])])
        return obs, np.array([env.mask for env in self._envs]) if self.task.masked else None
