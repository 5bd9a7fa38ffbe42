"""Gymnasium environments in this process. Every episode has its own seed, so its actions determine it."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from fractile.envs.reading import Reader, ending_figures
from fractile.envs.replayable_env import Lane
from fractile.envs.vector_env import Actions, Flags, GymEnvs, SeedOf, Snapshot, first_tick
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick


class SerialEnvs(GymEnvs):
    """It closes the environments only if they are `owned`, and not the user's own objects."""

    def __init__(
        self,
        envs: Sequence[gymnasium.Env[Any, Any]],
        task: Task,
        life_loss_terminal: bool = False,
        info_keys: Sequence[str] = (),
        owned: bool = True,
    ) -> None:
        super().__init__(task, len(envs), envs)
        reader = Reader(task, info_keys)
        self._lanes = [Lane(env, reader, life_loss_terminal) for env in envs]
        self._all = np.ones(len(envs), bool)
        for env in envs if owned else ():
            self._on_close.callback(env.close)

    def reset(self, seed_of: SeedOf) -> Tick:
        self._seed_of = seed_of
        for index, lane in enumerate(self._lanes):
            lane.episode = 0
            lane.reset(seed_of(index, 0))
        return first_tick(*self._view())

    def step(self, actions: Actions, live: Flags | None = None) -> Tick:
        stepped = (self._all if live is None else live).copy()
        moves = zip(self._lanes, actions.tolist(), stepped.tolist())
        rewards, cuts, ends = zip(
            *[lane.step(action) if moving else (0, False, False) for lane, action, moving in moves]
        )
        reached = current = self._view()
        ended = np.array(ends)
        restarted = ended if live is None else np.zeros_like(ended)
        infos = (
            ending_figures([lane.figures if end else None for lane, end in zip(self._lanes, ends)])
            if any(ends)
            else None
        )
        if live is None and any(ends):
            for index in np.flatnonzero(ended).tolist():
                lane = self._lanes[index]
                lane.episode += 1
                lane.reset(self._seed_of(index, lane.episode))
            current = self._view()
        return Tick(stepped, np.array(rewards, np.float32), np.array(cuts), ended, *reached, restarted, *current, infos)

    def snapshot(self) -> Snapshot:
        return {
            "episode": np.array([lane.episode for lane in self._lanes], np.int64),
            "fingerprint": np.array([lane.fingerprint for lane in self._lanes], np.int64),
            "length": np.array([len(lane.actions) for lane in self._lanes], np.int64),
            "actions": np.concatenate([lane.actions for lane in self._lanes]),
        }

    def restore(self, snapshot: Snapshot, seed_of: SeedOf) -> bool:
        if "episode" not in snapshot:
            return False
        self._seed_of = seed_of
        records = np.split(snapshot["actions"], np.cumsum(snapshot["length"])[:-1])
        for index, (lane, actions) in enumerate(zip(self._lanes, records)):
            lane.episode = int(snapshot["episode"][index])
            if not lane.replayed(seed_of(index, lane.episode), actions.tolist(), snapshot["fingerprint"][index]):
                return False
        return True

    def _view(self) -> tuple[Leaves, Any]:
        obs = tuple([np.array(frames) for frames in zip(*[lane.obs for lane in self._lanes])])
        return obs, np.array([lane.mask for lane in self._lanes]) if self.task.masked else None
