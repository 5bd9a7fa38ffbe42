"""The episodes of a dataset that an estimate reads."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import jax
import numpy as np
from jaxtyping import Int

from fractile.errors import FractileError, without_warnings
from fractile.offline.datasets.context import Context
from fractile.offline.datasets.dataset import STRANGE_ACTION, Dataset, Episode
from fractile.offline.estimation.columns import columns_of
from fractile.offline.estimation.logs import Columns, EpisodeFlags, Logs, mostly_terminate
from fractile.spaces.task import Task

_MOST_STEPS, _FEWEST_EPISODES, _MOST_BYTES = 500_000, 40, 2_000_000_000
_LONG_EPISODES_MAY_TAKE = 4  # The budget of steps is multiplied by this for long episodes.


class Sample:
    """As many readable episodes as the budget allows. Held-out ones come first."""

    def __init__(self, data: Dataset, tasks: Sequence[Task], readable: EpisodeFlags, learned: EpisodeFlags) -> None:
        self.data, self._tasks, self._learned = data, tasks, learned
        leaves = tasks[0].observations.leaves
        step_bytes = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)
        length = data.transitions / data.episodes
        wanted = np.clip(_FEWEST_EPISODES * length, _MOST_STEPS, _LONG_EPISODES_MAY_TAKE * _MOST_STEPS)
        order = np.random.default_rng(0).permutation(np.flatnonzero(readable))
        order = order[np.argsort(learned[order], kind="stable")]
        affordable = max(1, round(min(wanted, _MOST_BYTES / step_bytes) / length))
        self._chosen = np.isin(np.arange(data.episodes), order[:affordable])
        self.is_partial, self._read = affordable < len(order), cache(self._read_as)

    def vector_steps(self, task: Task) -> Episode:
        """The sampled steps and their actions, without the env axis."""
        return self._read(task)[0]

    def logs(self, gamma: float | None, own_gamma: float) -> Logs:
        """The logs with no policy's actions, which describe the behaviour policy itself."""
        (vector_steps, logged), stored = self._read(task := self._whole_task())
        first, columns, table = vector_steps.restarted, columns_of(task.observations, vector_steps.obs), self.data.table
        context = table.context if table else Context()
        if table and context.adjust is not None and context.is_category is not None:
            rows = np.repeat(self._chosen, table.lengths + 1)
            columns = Columns.joined(columns, Columns(context.adjust[rows], context.is_category))
        steps = np.repeat(self._chosen, table.lengths) if table else None
        episodes, no_choice = np.arange(len(stored)), np.zeros(len(first), int)
        dates = episodes if context.date is None else context.date[stored]
        logs = Logs(
            first,
            vector_steps.reward.astype(float),
            vector_steps.terminal,
            columns,
            gamma=(1.0 if mostly_terminate(first, vector_steps.terminal) else own_gamma) if gamma is None else gamma,
            judged=~self._learned[stored] | self._learned[stored].all(),
            time=np.argsort(np.argsort(dates, kind="stable")),
            cluster=episodes,
            unit=episodes,
            propensity=None if context.propensity is None else context.propensity[steps],
            logged=no_choice,
            chosen=no_choice,
            choices=tuple(getattr(task.actions, "choices", ())),
        )
        if context.cluster is None:
            return _in_clusters(logs, dates, logged, False)
        return _in_clusters(logs, context.cluster[stored], logged, True)

    def _whole_task(self) -> Task:
        """The task with all readable columns, since one that the policy ignores may be a confounder."""
        self._read(self._tasks[0])
        with contextlib.suppress(FractileError), without_warnings():
            if (own := self.data.task(())).observations != self._tasks[0].observations:
                self._read(own)
                return own
        return self._tasks[0]

    def _read_as(self, task: Task) -> tuple[Episode, Int[np.ndarray, " episode"]]:
        parts, stored = zip(*self.data.numbered_steps(task, self._chosen, STRANGE_ACTION))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:, 0], *parts), np.concatenate(stored)


def _in_clusters(logs: Logs, groups: np.ndarray, logged: np.ndarray, is_named: bool) -> Logs:
    """Where a group mostly shares its action, only other groups show the alternative, so a fold holds whole groups.

    Dates then are clusters too. Where actions vary within a named cluster, the estimate adjusts for it.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    of_steps, actions = groups[logs.episode[logs.steps]], logged[logs.steps].reshape(len(logs.steps), -1)
    usual = actions[np.unique(of_steps, return_index=True)[1]]
    varies = np.bincount(of_steps, np.any(actions != usual[of_steps], axis=1)) > 0
    if np.mean((varies | (np.bincount(groups) == 1))[groups]) < 0.5 and np.ptp(actions, axis=0).any():
        return replace(logs, cluster=groups, unit=groups)
    return replace(logs, cluster=groups).with_columns(Columns.of(groups[logs.episode], True)) if is_named else logs
