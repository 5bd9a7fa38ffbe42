"""A table's episodes inside a Minari dataset.

Minari reads a group of arrays for each episode, which takes minutes where there are many. So all the rows are also in
one file of flat arrays, which fractile reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Bool, Float, Int, Num

from fractile.errors import FractileError, printable
from fractile.offline.datasets.clipping import Clipping
from fractile.offline.datasets.context import Context
from fractile.offline.datasets.hdf5_writer import Field, write_episode_groups
from fractile.spaces.actions import ActionSpace
from fractile.spaces.allowed import among
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.observations import Leaf
from fractile.spaces.rows import coded, folded, is_known, key_for, label_of
from fractile.spaces.task import Task
from fractile.timestep import Action, Leaves, VectorStep

METADATA_KEY, _ROWS = "fractile_table", "rows.safetensors"
_ARRAYS = ("observations", "actions", "rewards", "lengths", "terminated")
_ALLOWED = "allowed."


@dataclass(frozen=True)
class StoredTable:
    """An episode has one more observation than steps. A category is stored as its label's index."""

    task: Task
    observations: Float[np.ndarray, "time column"]
    actions: Num[np.ndarray, "step *column"]  # Indices of discrete actions, or continuous ones as logged.
    rewards: Float[np.ndarray, " step"]
    lengths: Int[np.ndarray, " episode"]
    terminated: Bool[np.ndarray, " episode"]
    allowed: dict[str, Bool[np.ndarray, " time"]] = field(default_factory=dict)  # By the action's name.
    context: Context = field(default_factory=Context)

    @classmethod
    def read(cls, folder: Path, task: Task) -> "StoredTable":
        try:
            arrays = safetensors.numpy.load_file(folder / _ROWS)
        except safetensors.SafetensorError as error:
            raise ValueError(error) from None
        allowed = {name.removeprefix(_ALLOWED): arrays.pop(name) for name in list(arrays) if name.startswith(_ALLOWED)}
        context = Context(**{name: arrays.pop(name) for name in Context._fields if name in arrays})
        return cls(task, **arrays, allowed=allowed, context=context)

    def write(self, folder: Path) -> dict[str, Any]:
        """Gives what belongs in Minari's metadata."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {_ALLOWED + name: flags for name, flags in self.allowed.items()}
        arrays |= {name: values for name, values in self.context._asdict().items() if values is not None}
        (folder / _ROWS).write_bytes(safetensors.numpy.save(arrays))
        write_episode_groups(folder / "main_data.hdf5", self._minari_fields(), self.lengths)
        totals = {"total_steps": len(self.rewards), "total_episodes": len(self.lengths)}
        return totals | {METADATA_KEY: self.task.to_json()}

    def returns(self) -> Float[np.ndarray, " episode"]:
        return np.add.reduceat(self.rewards, np.cumsum(self.lengths) - self.lengths)

    def vector_steps(
        self, task: Task, chosen: Bool[np.ndarray, " episode"], strange: int | None, clip: Clipping
    ) -> tuple[VectorStep, np.ndarray]:
        """The steps of the chosen episodes, in order. An action that `task` lacks becomes `strange`, or is refused."""
        lengths, steps = self.lengths[chosen], np.repeat(chosen, self.lengths)
        ends = np.cumsum(lengths + 1) - 1
        ended, restarted, terminal = np.zeros((3, ends[-1] + 1, 1), bool)
        ended[ends], restarted[ends - lengths], terminal[ends, 0] = True, True, self.terminated[chosen]
        spec, reward = task.actions, np.zeros(ended.shape, np.float32)
        action = np.full((*ended.shape, *spec.number_shape), spec.unknown, spec.number_type)
        reward[~restarted], action[~ended] = self.rewards[steps], self._played(spec, self.actions[steps], strange, clip)
        rows = np.repeat(chosen, self.lengths + 1)
        obs, mask = self._leaves(task, rows), self._mask(task, rows)
        return VectorStep(~restarted, reward, terminal, ended, obs, mask, restarted, obs, mask), action

    def _mask(self, task: Task, rows: Bool[np.ndarray, " time"]) -> Bool[np.ndarray, "time 1 action"] | None:
        if not self.allowed and task.allowed:
            raise FractileError(f"The policy obeys the column {task.allowed!r}. Import this table with --allowed too.")
        if not self.allowed or not task.masked or not isinstance(spec := task.actions, DiscreteActions):
            return None
        mask, known = np.zeros((rows.sum(), 1, spec.count), bool), _numbers_by_name(spec)
        names, numbers = list(known), np.array(list(known.values()))
        for name, flags in self.allowed.items():
            mask[:, 0, numbers[among(names, [name])]] |= flags[rows, None]
        if not mask.any(axis=2).all():
            raise FractileError("A row of the dataset allows none of the policy's actions. Leave out such episodes.")
        return mask

    def unfamiliar(self, task: Task) -> Bool[np.ndarray, " episode"]:
        """Flags the episodes with a category, or a missing value, that `task` does not have."""
        rows = np.zeros(len(self.observations), bool)
        for leaf, values, labels in self._columns(task):
            if labels and leaf.labels:
                rows |= ~is_known(leaf, labels)[values.astype(int)]
            elif not labels and not leaf.optional:
                rows |= np.isnan(values)
        return np.logical_or.reduceat(rows, np.cumsum(self.lengths + 1) - self.lengths - 1)

    def _columns(self, task: Task) -> Iterator[tuple[Leaf, Float[np.ndarray, " time"], tuple[str, ...]]]:
        """By name, since the task may be another table's, with other categories."""
        own = self.task.observations.named
        names, places = {folded(leaf.path[0]): leaf.path[0] for leaf in own}, [leaf.path[0] for leaf in own]
        for leaf in task.observations.named:
            place = places.index(key_for(leaf, names, "the dataset"))
            yield leaf, self.observations[:, place], own[place].labels

    def _leaves(self, task: Task, rows: Bool[np.ndarray, " time"]) -> Leaves:
        columns = {}
        for leaf, values, labels in self._columns(task):
            if labels:
                used, places = np.unique(values[rows].astype(int), return_inverse=True)
                columns[leaf.path[0]] = coded(leaf, [labels[place] for place in used])[places]
            else:
                columns[leaf.path[0]] = coded(leaf, values[rows])
        spec = task.observations
        leaves = spec.packed([*columns.values()]) if task.is_of_a_table else spec.flatten(columns, (int(rows.sum()),))
        if invalid := task.observations.first_invalid(leaves):
            raise FractileError(f"{invalid.invalidity}. Correct the table, and import it again.")
        return tuple(leaf[:, None] for leaf in leaves)

    def _played(self, spec: ActionSpace, logged: np.ndarray, strange: int | None, clip: Clipping) -> Action:
        own = self.task.actions
        if isinstance(spec, DiscreteActions) and isinstance(own, DiscreteActions):
            return self._numbers(own, spec, strange)[logged]
        if not isinstance(spec, FactoredActions):
            raise FractileError(f"The dataset's actions are continuous, and here they are {spec.text}.")
        if not isinstance(own, FactoredActions):
            raise FractileError("The dataset's actions are a few choices. Import it again with --continuous.")
        logged = np.clip(logged, own.low, own.high)  # The import has already reported the outliers.
        amounts = dict(zip(own.names, logged.T)) if spec.names else logged
        if strange is not None and spec.names == own.names:  # Other logs may go a little further than a policy's own.
            amounts = np.clip(logged, spec.low, spec.high)
        return clip.numbers(spec, amounts, len(logged))

    @staticmethod
    def _numbers(own: DiscreteActions, spec: DiscreteActions, strange: int | None) -> Int[np.ndarray, " action"]:
        known = _numbers_by_name(spec)
        labels = [label_of(value) for value in own.values]
        if (unknown := [label for label in labels if label not in known]) and (strange is None or unknown == labels):
            raise FractileError(
                f"The dataset has the action {printable(unknown[0])!r}, "
                f"and the choices are {printable(', '.join(known), 200)}."
            )
        return np.array([known.get(label, strange) for label in labels])

    def _minari_fields(self) -> dict[str, Field]:
        flags = np.zeros((2, len(self.rewards)), bool)
        flags[:, np.cumsum(self.lengths) - 1] = self.terminated, ~self.terminated
        steps = {"actions": self.actions, "rewards": self.rewards, "terminations": flags[0], "truncations": flags[1]}
        fields = {name: Field(data, self.lengths) for name, data in steps.items()}
        return fields | {"observations": Field(self.observations, self.lengths + 1)}


def _numbers_by_name(spec: DiscreteActions) -> dict[str, int]:
    known = {} if spec.values else {str(action): number for number, action in enumerate(spec.table.tolist())}
    return known | {name: number for number, name in enumerate(spec.names)}
