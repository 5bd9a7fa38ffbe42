"""A local Minari dataset, as the ticks of one lane."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fractile.errors import FractileError, import_extra, suggestion
from fractile.replay.ring import UNKNOWN_ACTION
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task
from fractile.timestep import Tick


class Dataset:
    def __init__(self, dataset_id: str) -> None:
        minari = import_extra("minari", "data", "A dataset")
        self.name = f"the dataset {dataset_id}"
        try:
            self._data = minari.load_dataset(dataset_id)
        except FileNotFoundError:
            advice = suggestion(dataset_id, local) if (local := minari.list_local_datasets()) else ""
            raise FractileError(
                f"There is no local dataset {dataset_id}. {advice or 'Make one with `fractile collect`.'} "
                "Minari looks in $MINARI_DATASETS_PATH, or else in ~/.minari/datasets."
            ) from None
        except (OSError, ValueError, KeyError, AssertionError) as error:
            raise FractileError(f"Cannot read {self.name}: {error}") from None
        self.transitions, self.episodes = int(self._data.total_steps), int(self._data.total_episodes)
        if not self.transitions:
            raise FractileError(f"There are no steps in {self.name}.")

    def slots(self, frame_stack: int) -> int:
        """The capacity of a replay that holds all of it."""
        return self.transitions + self.episodes + frame_stack

    def check_fits(self, task: Task) -> None:
        task.check_fits(Task.of(self._data.observation_space, self._data.action_space), "the environment", self.name)

    def ticks(self, task: Task) -> Iterator[tuple[Tick, np.ndarray]]:
        """For each episode, its ticks and the action at each, with the axes (tick, lane, ...)."""
        for episode in self._data.iterate_episodes():
            steps = len(episode.rewards)
            obs = tuple(leaf[:, None] for leaf in task.observations.flatten(episode.observations, (steps + 1,)))
            mask = self._masks(task, episode, obs)
            try:
                actions = np.append(task.actions.numbers(episode.actions), UNKNOWN_ACTION).astype(np.int32)
            except ValueError:
                raise FractileError(f"Episode {episode.id} of {self.name} has an action outside its space.") from None
            order = np.arange(steps + 1)[:, None]
            reward = np.append(0, episode.rewards).astype(np.float32)[:, None]
            cut = np.append(False, episode.terminations).astype(bool)[:, None]
            if not all(np.isfinite(values).all() for values in (reward, *obs)):
                raise FractileError(f"Episode {episode.id} of {self.name} has a NaN or infinite reward or observation.")
            yield Tick(order > 0, reward, cut, order == steps, obs, mask, order == 0, obs, mask), actions[:, None]

    def _masks(self, task: Task, episode: Any, obs: tuple[np.ndarray, ...]) -> Any:
        if not task.masked:
            return None
        legal = task.legal(tuple(leaf[:, 0] for leaf in obs), (episode.infos or {}).get(MASK_KEY), (len(obs[0]),))
        if legal is None:
            raise FractileError(
                f"The environment has action masks, and {self.name} has none, so values would flow from illegal "
                "actions. Collect it with record_infos=True."
            )
        return legal[:, None]
