"""The frozen policy's play, as the forecaster sees it."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.agents.faults import check_step, fault_error
from fractile.envs.vector_env import VectorEnv
from fractile.policies.forecaster import View
from fractile.policies.forecasting.pace import Pace
from fractile.policies.record import Episodes, PolicyRecord
from fractile.seeds import derived_seed
from fractile.timestep import Action, Inputs, VectorStep, where_rows

_LATE, _LATEST = 0.75, 0.88  # Shares of the play, between which the random actions begin.
_LEAST_EPSILON = 0.1
_CHUNK_ROWS = 256
_LEAST_VECTOR_STEPS = 64  # The first ones compile, so they tell nothing of the rate.
_NO_ROW = -1


class Steps(NamedTuple):
    """The steps, sorted by environment and then by time."""

    row: Int[np.ndarray, " step"]  # In the view: the state, with the action that was played.
    next_row: Int[np.ndarray, " step"]  # The state that followed, with the policy's own action.
    reward: Float[np.ndarray, " step"]
    age: Int[np.ndarray, " step"]  # The episode's steps before this one.
    terminated: Bool[np.ndarray, " step"]
    ended: Bool[np.ndarray, " step"]  # Also by a truncation.
    last: Bool[np.ndarray, " step"]  # The episode ended, or its play was broken off.
    exploring: Bool[np.ndarray, " step"]  # Random actions may come from here on.
    deviated: Bool[np.ndarray, " step"]  # This action was random.


def play(policy: PolicyRecord, envs: VectorEnv, steps: int, seed: int, pace: Pace) -> tuple[View, Steps]:
    """Plays so many steps, or as many as there is time for.

    Random actions show what the other actions return. They come late, so that most episodes are the policy's alone.
    """
    num_envs, vector_steps = envs.num_envs, steps // envs.num_envs
    generator, viewer, made = np.random.default_rng(seed), _Viewer(policy), list[Steps]()
    if policy.statistics:
        envs.adopt(policy.statistics, frozen=True)
    episodes = Episodes(policy, policy.risk(), num_envs)
    age = np.zeros(num_envs, int)
    exploring = np.zeros(num_envs, bool)
    ends, ended_steps, resets = 0, 0, True
    for index in range(most := vector_steps):
        pace.pause()
        if index >= _LEAST_VECTOR_STEPS and (used := pace.deadline.used()):
            vector_steps = int(np.clip(index / used, index + 1, most))
        if resets:
            step = envs.reset(lambda env_index, count, index=index: derived_seed(seed, index, env_index, count))  # type: ignore[misc]
            acting = np.ones(num_envs, bool)
        check_step(envs.task, step, acting, f"{index * num_envs} of the play for forecasts")
        age = np.where(step.restarted, 0, age)
        # An episode explores if it begins too late to end before all do. Where none ends, all begin earlier.
        is_late = index >= min(
            _LATE * vector_steps, _LATEST * vector_steps - ended_steps / ends if ends else vector_steps
        )
        exploring = exploring | (step.restarted & is_late) | (index >= (_LATEST if ends else _LATE) * vector_steps)

        action, deviated = episodes.act(step), np.zeros(num_envs, bool)
        row = own_row = viewer.add(episodes.inputs, action, acting)
        if exploring.any():  # Short episodes get about one random action each.
            deviated = (
                acting & exploring & (generator.random(num_envs) < max(_LEAST_EPSILON, ends / max(1, ended_steps)))
            )
            action = where_rows(deviated, envs.task.actions.perturbed(action, step.mask, generator), action)
            row = np.where(deviated, viewer.add(episodes.inputs, action, deviated), row)
            episodes.played(action)
        if made and not resets:
            made[-1].next_row[~made[-1].last] = own_row[~made[-1].last]

        step = envs.step(action)
        if not np.isfinite(step.reward[step.stepped]).all():
            raise fault_error("reward", f"{index * num_envs} of the play for forecasts")
        too_long = step.stepped & ~step.ended & (age + 1 >= policy.run.eval_max_steps)
        resets, terminated = bool(too_long.any()), step.terminal & step.ended  # A lost life ends no return.
        last, next_row = step.ended | resets | (index + 1 == vector_steps), np.full(num_envs, _NO_ROW)
        if (unfinished := step.stepped & last & ~terminated).any():
            reached = VectorStep.showing(step.next_obs, step.next_mask, np.zeros(num_envs, bool), step.reward)
            next_row = viewer.add(*episodes.peek(reached), unfinished)
        if made and (dropped := step.ended & ~step.stepped).any():  # The episode ended with no outcome for this action.
            made[-1] = made[-1]._replace(ended=made[-1].ended | dropped, last=made[-1].last | dropped)
        row = np.where(step.stepped, row, _NO_ROW)
        made.append(Steps(row, next_row, step.reward, age, terminated, step.ended, last, exploring, deviated))
        age, acting = age + step.stepped, step.restarted | ~step.ended
        ends, ended_steps = ends + int(step.ended.sum()), ended_steps + int(age[step.ended].sum())
        if index + 1 == vector_steps:
            break
    columns = [np.stack(column, axis=1).ravel() for column in zip(*made)]
    played = Steps(*(column[columns[0] != _NO_ROW] for column in columns))
    if played.ended.any() or policy.learner_settings.gamma == 1:  # Then a total stops where an evaluation would.
        played.ended[played.age + 1 == policy.run.eval_max_steps] = True
    return viewer.view(), played


class _Viewer:
    """Computes the view in chunks of one size, which compile once and keep few frames in memory."""

    def __init__(self, policy: PolicyRecord) -> None:
        self._policy, self._rows, self._viewed = policy, 0, 0
        self._waiting: list[Inputs] = []
        self._views: list[View] = []

    def add(self, inputs: Inputs, action: Action, wanted: Bool[np.ndarray, " env"]) -> Int[np.ndarray, " env"]:
        """Queues the inputs, and returns the row of each wanted environment."""
        rows = np.where(wanted, self._rows + np.cumsum(wanted) - 1, _NO_ROW)
        self._waiting.append(jax.tree.map(lambda array: np.asarray(array)[wanted], inputs._replace(action=action)))
        self._rows += int(np.count_nonzero(wanted))
        if self._rows - self._viewed >= _CHUNK_ROWS:
            self._compute((self._rows - self._viewed) // _CHUNK_ROWS)
        return rows

    def view(self) -> View:
        self._compute(int(self._rows > self._viewed))
        return View(*(np.concatenate(parts)[: self._rows] for parts in zip(*self._views)))

    def _compute(self, chunks: int) -> None:
        waiting = jax.tree.map(lambda *parts: np.concatenate(parts), *self._waiting)
        for first in range(0, chunks * _CHUNK_ROWS, _CHUNK_ROWS):
            take = partial(np.take, indices=range(first, first + _CHUNK_ROWS), axis=0, mode="clip")
            inputs = jax.tree.map(take, waiting)
            self._views.append(jax.device_get(self._policy.view(inputs, inputs.action)))
        self._waiting = [jax.tree.map(lambda array: array[chunks * _CHUNK_ROWS :], waiting)]
        self._viewed += chunks * _CHUNK_ROWS
