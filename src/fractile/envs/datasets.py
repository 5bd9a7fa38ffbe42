"""A local Minari dataset, as the ticks of one lane."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from fractile.errors import FractileError, import_extra, suggestion
from fractile.replay.ring import UNKNOWN_ACTION
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick

Episode = tuple[Tick, Int[np.ndarray, "tick 1"]]  # Its ticks and the action at each, with the axes (tick, lane, ...).


class Dataset:
    """Opening it reads only its metadata, so one that is too large can be refused at once."""

    def __init__(self, dataset_id: str) -> None:
        minari = import_extra("minari", "data", "A dataset")
        self.name = f"the dataset {dataset_id}"
        with self._reading():
            if not (minari.storage.get_dataset_path(dataset_id) / "data").is_dir():
                advice = suggestion(dataset_id, local) if (local := minari.list_local_datasets()) else ""
                raise FractileError(
                    f"There is no dataset {dataset_id} in {minari.storage.get_dataset_path()}. "
                    f"{advice or 'Make one with `fractile collect`.'} MINARI_DATASETS_PATH sets the folder."
                )
            self._data = minari.load_dataset(dataset_id)
            self.transitions, self.episodes = int(self._data.total_steps), int(self._data.total_episodes)
        if self.transitions < 1:
            raise FractileError(f"There are no steps in {self.name}. Use another.")

    def slots(self, frame_stack: int) -> int:
        """The capacity of a replay that holds all of it."""
        return self.transitions + self.episodes + frame_stack

    def check_fits(self, task: Task) -> None:
        observations, actions = self._data.observation_space, self._data.action_space
        try:
            own = Task.of(observations, actions)
        except FractileError:
            raise FractileError(
                f"The spaces of {self.name} do not fit the environment: it has the observations {observations} and "
                f"the actions {actions}. Use a dataset with discrete actions, from this environment."
            ) from None
        task.check_fits(own, "the environment", self.name)

    def ticks(self, task: Task) -> Iterator[Episode]:
        transitions = 0
        with self._reading():
            for episode in self._data.iterate_episodes():
                transitions += len(episode.rewards)
                try:
                    yield _ticks(task, episode)
                except FractileError as error:
                    raise FractileError(f"In episode {episode.id} of {self.name}: {error}") from None
        if transitions != self.transitions:  # The replay was sized by the metadata.
            raise FractileError(
                f"The metadata of {self.name} counts {self.transitions:,} steps, and its episodes have "
                f"{transitions:,}. Correct total_steps in its metadata.json."
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:  # Each of Minari's formats has a package of its own.
            raise FractileError(f"Cannot read {self.name}: {error}") from None
        except (OSError, ValueError, KeyError, TypeError, AssertionError) as error:
            raise FractileError(
                f"Cannot read {self.name} ({type(error).__name__}: {error}). Restore it, or collect it again."
            ) from None


def _ticks(task: Task, episode: Any) -> Episode:
    """The first tick only restarts the lane. An episode that did not terminate counts as truncated."""
    steps = len(episode.rewards)
    if not len(episode.actions) == len(episode.terminations) == steps:
        raise FractileError("Its actions, rewards and terminations differ in number. Each step needs one of each.")
    obs = task.observations.flatten(episode.observations, (steps + 1,))
    reward = np.append(0, episode.rewards).astype(np.float32)
    if not all(np.isfinite(values).all() for values in (reward, *obs)):
        raise FractileError("A reward or an observation is NaN or infinite. Remove that episode.")
    for leaf, values in zip(task.observations.leaves, obs):
        leaf.check_categories(values)
    try:
        actions = np.append(task.actions.numbers(episode.actions), UNKNOWN_ACTION).astype(np.int32)
    except ValueError:
        raise FractileError("An action is outside the action space. Remove that episode.") from None
    order, cut = np.arange(steps + 1), np.append(False, episode.terminations).astype(bool)
    mask = _masks(task, episode, obs)[:, None] if task.masked else None
    obs = tuple(leaf[:, None] for leaf in obs)
    stepped, ended, restarted = (flags[:, None] for flags in (order > 0, order == steps, order == 0))
    return Tick(stepped, reward[:, None], cut[:, None], ended, obs, mask, restarted, obs, mask), actions[:, None]


def _masks(task: Task, episode: Any, obs: Leaves) -> Bool[np.ndarray, "tick action"]:
    legal = task.legal(obs, (episode.infos or {}).get(MASK_KEY), (len(obs[0]),))
    if legal is None:
        raise FractileError(
            "The environment has action masks, and the episode has none, so values would flow from illegal actions. "
            "Collect the dataset with record_infos=True."
        )
    if not legal[:-1].any(axis=1).all():
        raise FractileError("An action mask allows no action, in an episode that goes on. Remove that episode.")
    return legal
