"""A program that owns its loop and calls the agent, as a vector environment of one.

The trainer runs in a coroutine. Where it would step an environment, it hands its action to the program, and goes on
when the program next calls.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fractile.config.settings.run import RunSettings
from fractile.envs.reading import Reader, mask_in
from fractile.envs.source import Source, Spaces
from fractile.envs.vector_env import Actions, Flags, SeedOf, VectorEnv, reset_step
from fractile.errors import FractileError
from fractile.spaces.observations import without_keys
from fractile.spaces.task import Task
from fractile.timestep import Action, Leaves, VectorStep

_YES, _NO = np.broadcast_to(True, 1), np.broadcast_to(False, 1)  # Read-only, since all steps share them.
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Hangup(BaseException):
    """The program has left, so no further step will come."""


class Call(NamedTuple):
    """One call of the program's. `reward` is None where no step led to it: at a first step, or a bare end."""

    obs: Any
    reward: float | None
    info: dict[str, Any]
    terminated: bool = False
    ended: bool = False


class CalledSource(Source):
    """`wait` gives the program an action, if it is waiting for one, and returns once it has called `hear`."""

    fixed_num_envs, survey_envs, is_restorable = 1, 1, False
    shortage = "a program that calls the agent is one."

    def __init__(
        self, observations: spaces.Space[Any], actions: spaces.Space[Any], wait: Callable[[Any], None]
    ) -> None:
        self._spaces, self.wait, self.lone = (observations, actions), wait, self
        self.first: Call | None = None  # The first call, which shows whether there are masks.
        self.reader: Reader | None = None
        self.step: VectorStep | None = None  # What the latest call said.
        self.has_ends, self.settings = False, RunSettings()
        self.play_out: Callable[[], Callable[[VectorStep], Action]] | None = None

    def spaces(self, settings: RunSettings) -> Spaces:
        return without_keys(self._spaces[0], settings.ignore_obs), self._spaces[1]

    def task(self, settings: RunSettings) -> Task:
        while self.first is None:
            self.wait(None)
        return self._task(self.first, settings)

    def _task(self, first: Call, settings: RunSettings) -> Task:
        return Task.of(*self.spaces(settings), mask_in(first.info) is not None)

    def vector_env(self, num_envs: int, settings: RunSettings) -> VectorEnv:
        task = self.task(settings)
        if self.reader is None and self.first is not None:
            self.reader, self.settings = Reader(task, settings.info_keys, settings.cost_keys), settings
            self.hear(self.first)
        return _CalledEnv(self, settings.eval_max_steps)

    def hear(self, call: Call) -> None:
        """It raises before anything changes, so the program may correct a call and make it again."""
        if self.reader is None:
            _seen(Reader(self._task(call, self.settings), (), ()), call)
            self.first = call
            return
        reader, before = self.reader, self.step
        if call.obs is None and before is not None:
            obs, mask = before.obs, before.mask
        else:
            obs, mask = _seen(reader, call)
        limits = len(reader.cost_keys)
        if call.reward is None:
            reader.note_keys(call.info)
            step = reset_step(obs, mask, limits=limits)
            step = step._replace(restarted=_NO, ended=_YES) if call.ended else step
        elif abs(call.reward) <= _LARGEST_REWARD:
            terminal, ended = _YES if call.terminated else _NO, _YES if call.ended else _NO
            step = VectorStep(_YES, np.array([call.reward], np.float32), terminal, ended, obs, mask, _NO, obs, mask)
            step = step._replace(costs=np.array([reader.costs(call.info)], np.float32)) if limits else step
        else:
            raise FractileError(f"reward is {call.reward}, and must be a finite number that fits 32 bits.")
        self.step = step._replace(infos=reader.figures(call.info)[None]) if call.ended else step
        self.has_ends |= call.ended


def _seen(reader: Reader, call: Call) -> tuple[Leaves, Any]:
    obs = reader.obs(call.obs)
    if invalid := reader.task.observations.first_invalid(obs):
        raise FractileError(f"{invalid.invalidity}.")
    task, is_given = reader.task, mask_in(call.info) is not None
    if is_given != task.masked and task.observations.mask_leaf is None and (is_given or not call.ended):
        raise FractileError("A mask comes with some calls and not with others. Give mask= at every act, or at none.")
    mask = reader.legal(obs, call.info, call.ended) if task.masked else None
    if mask is not None and not (call.ended or mask.any()):
        raise FractileError("The action mask allows no action. End the episode, or allow an action.")
    return tuple([leaf[None].copy() for leaf in obs]), None if mask is None else mask[None].copy()


class _CalledEnv(VectorEnv):
    """An episode's first observation comes a step after the last one's end, as in Gymnasium's next-step autoreset."""

    def __init__(self, source: CalledSource, max_steps: int) -> None:
        assert source.reader is not None
        self.task, self.num_envs = source.reader.task, 1
        self._source, self._reader, self._max_steps = source, source.reader, max_steps

    def reset(self, seed_of: SeedOf) -> VectorStep:
        """The program decides when an episode ends. So one under way is played out, or where none ends, cut in two."""
        source, step = self._source, self._latest()
        if source.has_ends and source.play_out and not (step.restarted[0] or step.ended[0]):
            act, step = source.play_out(), self._as_first(step)
            for _ in range(self._max_steps):
                if (step := self.step(act(step))).ended[0]:
                    break
        if step.ended[0]:
            source.wait(None)
        return self._as_first(self._latest())

    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        self._source.wait(None if self._latest().ended[0] else self.task.actions.action(actions[0]))
        return self._latest()

    def given_keys(self) -> set[str]:
        return self._reader.given_keys

    def _latest(self) -> VectorStep:
        assert self._source.step is not None
        return self._source.step

    def _as_first(self, step: VectorStep) -> VectorStep:
        return reset_step(step.obs, step.mask, limits=len(self._reader.cost_keys))
