"""A local Minari dataset, as the vector steps of one env."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Int

from fractile.envs.reading import Reader, mask_in
from fractile.envs.source import Spaces
from fractile.errors import FractileError, import_extra, suggestion
from fractile.offline.datasets.clipping import Clipping
from fractile.offline.datasets.outcomes import Outcomes
from fractile.offline.datasets.stored_table import METADATA_KEY, StoredTable
from fractile.spaces.observations import KeyPath, ObservationSpec, without_keys
from fractile.spaces.task import Task
from fractile.spaces.values import checked_flags, checked_rewards
from fractile.timestep import Action, Leaves, VectorStep

Episode = tuple[VectorStep, Action]  # Its steps and their actions, with the axes (time, env, ...).
STRANGE_ACTION = -2  # A logged action that a policy does not have.


class Unreadable(FractileError):
    """The dataset's files are missing or damaged."""


class Dataset:
    """Opening it reads only its metadata, so one that is too large can be refused at once."""

    def __init__(self, dataset_id: str) -> None:
        minari = import_extra("minari", "data", "A dataset")
        if not isinstance(dataset_id, str):
            raise FractileError(
                f"A dataset is given by its id, and not as a {type(dataset_id).__name__}. fractile.import_table makes "
                "one of a table."
            )
        self.id, self.name = dataset_id, f"the dataset {dataset_id}"
        if ".." in dataset_id or Path(dataset_id).is_absolute() or Path(dataset_id).suffix in (".csv", ".parquet"):
            raise FractileError(f"{dataset_id!r} is a path, and not a dataset's id. `fractile import` reads a table.")
        with self._reading():
            if not (minari.storage.get_dataset_path(dataset_id) / "data").is_dir():
                advice = suggestion(dataset_id, local) if (local := minari.list_local_datasets()) else ""
                raise Unreadable(
                    f"There is no dataset {dataset_id} in {minari.storage.get_dataset_path()}. "
                    f"{advice or 'Make one with `fractile import` or `fractile collect`.'} "
                    "MINARI_DATASETS_PATH sets the folder."
                )
            self._data = minari.load_dataset(dataset_id)
            self.transitions, self.episodes = int(self._data.total_steps), int(self._data.total_episodes)
            described = self._data.storage.metadata.get(METADATA_KEY)
            self._table_task = Task.from_json(described) if described else None
            if not described and (tables := _tables_within(minari, self._data)):
                raise FractileError(
                    f"Minari combined {dataset_id} from {tables[0]}, which is an imported table, and so lost the names "
                    "of its columns, categories and actions. Join the tables themselves, and import that."
                )
        if self.transitions < 1:
            raise FractileError(f"There are no steps in {self.name}. Use another.")

    def slots(self, frame_stack: int) -> int:
        """The capacity of a replay that holds all of it."""
        return self.transitions + self.episodes + frame_stack

    @cached_property
    def has_masks(self) -> bool:
        if self._table_task:
            return self._table_task.masked
        with self._reading():
            return mask_in(next(iter(self._data.iterate_episodes())).infos or {}) is not None

    @cached_property
    def table(self) -> StoredTable | None:
        """The imported table, if the dataset came from one."""
        if not self._table_task:
            return None
        with self._reading():
            table = StoredTable.read(self._data.storage.data_path, self._table_task)
        if len(table.rewards) != self.transitions:
            raise FractileError(
                f"{self.name.capitalize()} was imported with {len(table.rewards):,} steps, and has changed since. To "
                "add episodes, add them to the table, and import it under a new id."
            )
        return table

    @cached_property
    def outcomes(self) -> Outcomes:
        if table := self.table:
            return Outcomes(table.rewards, table.lengths[table.terminated], int(table.lengths.max()))
        with self._reading():
            return Outcomes.of(self._data.iterate_episodes())

    @property
    def spaces(self) -> Spaces:
        return self._data.observation_space, self._data.action_space

    def task(self, ignore_obs: Sequence[str]) -> Task:
        """The spaces, from the dataset's metadata."""
        if (task := self._table_task) is None:
            return Task.of(without_keys(self.spaces[0], ignore_obs), self.spaces[1], self.has_masks)
        columns = spaces.Dict({str(leaf.path[0]): spaces.Discrete(1) for leaf in task.observations.named})
        kept = cast(spaces.Dict, without_keys(columns, ignore_obs)).spaces
        leaves = [leaf for leaf in task.observations.named if leaf.path[0] in kept]
        return replace(task, observations=ObservationSpec.of_columns(leaves))

    def check_fits(self, task: Task, whose: str = "the environment") -> None:
        """The dataset's observations may have further keys, which are not read. A table is checked as it is read."""
        if self._table_task:
            return
        try:
            own = Task.of(_keys_of(self.spaces[0], task), self.spaces[1])
        except FractileError as error:
            raise FractileError(f"The spaces of {self.name} do not fit {whose}: {error}") from None
        task.check_fits(own, whose, self.name)

    def vector_steps(self, task: Task, chosen: Bool[np.ndarray, " episode"] | None = None) -> Iterator[Episode]:
        """One or more of the chosen episodes at a time."""
        return (part for part, _ in self.numbered_steps(task, chosen))

    def numbered_steps(
        self, task: Task, chosen: Bool[np.ndarray, " episode"] | None = None, strange: int | None = None
    ) -> Iterator[tuple[Episode, Int[np.ndarray, " episode"]]]:
        """The steps, with each one's episode number. An action that `task` lacks becomes `strange`, or is refused."""
        chosen = np.ones(self.episodes, bool) if chosen is None else chosen
        clip = Clipping()
        with self._reading():
            if table := self.table:
                yield table.vector_steps(task, chosen, strange, clip), np.flatnonzero(chosen)
            else:
                transitions, reader = 0, Reader(task)
                numbers = np.flatnonzero(chosen).tolist()
                for number, episode in zip(numbers, self._data.iterate_episodes(numbers)):
                    transitions += len(episode.rewards)
                    try:
                        part = _split_at_truncations(
                            _vector_steps(reader, episode, clip), episode, task.actions.unknown
                        )
                    except FractileError as error:
                        raise FractileError(f"In episode {episode.id} of {self.name}: {error}") from None
                    yield part, np.full(np.count_nonzero(part[0].restarted), number)
                self._check_count(transitions, bool(chosen.all()))
        clip.report(self.name)

    def _check_count(self, transitions: int, all_read: bool) -> None:
        """The replay is sized by the metadata, so the count must agree with it."""
        if transitions > self.transitions or (all_read and transitions < self.transitions):
            raise FractileError(
                f"The metadata of {self.name} counts {self.transitions:,} steps, and its episodes have "
                f"{transitions:,}. Correct total_steps in its metadata.json."
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:  # Each of Minari's formats has a package of its own.
            raise Unreadable(f"Cannot read {self.name}: {error}") from None
        except (OSError, ValueError, KeyError, TypeError, AssertionError) as error:
            raise Unreadable(
                f"Cannot read {self.name} ({type(error).__name__}: {error}). Restore it, or collect it again."
            ) from None


def _keys_of(space: spaces.Space[Any], task: Task, path: KeyPath = ()) -> spaces.Space[Any]:
    if not isinstance(space, spaces.Dict):
        return space
    wanted = {leaf.path[: len(path) + 1] for leaf in task.observations.leaves}
    kept = {key: _keys_of(space[key], task, (*path, key)) for key in space if (*path, key) in wanted}
    return spaces.Dict(kept) if kept else space


def _vector_steps(reader: Reader, episode: Any, clip: Clipping) -> Episode:
    """The first vector step is only a reset. An episode that did not terminate counts as truncated."""
    task, steps = reader.task, len(episode.rewards)
    if {len(episode.terminations), *map(len, jax.tree.leaves(episode.actions))} != {steps}:
        raise FractileError("Its actions, rewards and terminations differ in number. Each step needs one of each.")
    obs, reward = reader.obs(episode.observations, (steps + 1,)), checked_rewards(episode.rewards, (steps,))
    if not np.isfinite(reward).all():
        raise FractileError("A reward is NaN or infinite. Correct or remove that episode.")
    if invalid := task.observations.first_invalid(obs):
        raise FractileError(f"{invalid.invalidity}. Correct or remove that episode.")
    actions = np.full((steps + 1, *task.actions.number_shape), task.actions.unknown, task.actions.number_type)
    actions[:-1] = clip.numbers(task.actions, episode.actions, steps)
    order, reward = np.arange(steps + 1), np.append(np.float32(0), reward)
    terminal = np.append(False, checked_flags("terminations", episode.terminations, (steps,)))
    if not task.masked and mask_in(episode.infos or {}) is not None:
        raise FractileError("It has action masks, and the first episode has none. Give every episode its masks.")
    mask = _masks(task, episode, obs)[:, None] if task.masked else None
    obs = tuple(leaf[:, None] for leaf in obs)
    stepped, ended, restarted = (flags[:, None] for flags in (order > 0, order == steps, order == 0))
    return VectorStep(stepped, reward[:, None], terminal[:, None], ended, obs, mask, restarted, obs, mask), actions[
        :, None
    ]


def _split_at_truncations(whole: Episode, episode: Any, no_action: int) -> Episode:
    """A flat log may be stored as one episode. A truncated step within it leads to a restart, so it is left out."""
    (step, actions), steps = whole, len(episode.rewards)
    truncated = checked_flags("truncations", episode.truncations, (steps,)) & ~step.terminal[1:, 0]
    if not truncated[:-1].any():
        return whole
    restarted = np.concatenate([[True], truncated[:-1], [False]])[:, None]
    ended = np.append(restarted[1:], True)[:, None]
    step = step._replace(stepped=~restarted, restarted=restarted, ended=ended, reward=step.reward * ~restarted)
    actions[ended[:, 0]] = no_action
    return jax.tree.map(lambda array: array[~(restarted & ended)[:, 0]], (step, actions))


def _tables_within(minari: Any, data: Any) -> list[str]:
    local = minari.list_local_datasets() if (parts := data.storage.metadata.get("combined_datasets")) else {}
    return [part for part in parts or () if METADATA_KEY in local.get(part, {})]


def _masks(task: Task, episode: Any, obs: Leaves) -> Bool[np.ndarray, "time action"]:
    legal = task.legal(obs, mask_in(episode.infos or {}), (len(obs[0]),))
    if legal is None:
        raise FractileError(
            "The task has action masks, and the episode has none, so values would flow from illegal actions. "
            "Collect the dataset with record_infos=True."
        )
    if not legal[:-1].any(axis=1).all():
        raise FractileError("An action mask allows no action, in an episode that goes on. Remove that episode.")
    return legal
