"""`fractile.online`."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
from greenlet import getcurrent, greenlet

from fractile.config.agent_spec import Agent
from fractile.config.settings.run import RunSettings
from fractile.envs.called import Call, CalledSource, Hangup
from fractile.errors import FractileError, LimitsNotMet, Location
from fractile.policies.players import Player, RandomPlayer
from fractile.policies.policy import Policy, record_of
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import action_space_of
from fractile.spaces.values import checked_flags, checked_rewards
from fractile.training.launch import launch
from fractile.training.progress import Progress, ProgressBar
from fractile.training.request import Request
from fractile.training.start import Start
from fractile.training.stopping import Callback, checked_callbacks
from fractile.training.train import Run, ended_run, summary_lines
from fractile.training.trainer import Trainer

_MOST_EMPTY_EPISODES = 100


def online(
    observation_space: gymnasium.Space[Any],
    action_space: gymnasium.Space[Any],
    agent: Agent | str | None = None,
    *,
    out: Location | None = None,
    config: Location | None = None,
    eval_env: Any = None,
    callback: Callback | Sequence[Callback] | None = None,
    progress: bool = True,
    **settings: Any,
) -> "OnlineAgent":
    """An agent that your program calls for each action, and that learns meanwhile. Use it in a `with` block.

    The other arguments are those of `fractile.train`.

    Args:
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
    """
    if not (isinstance(observation_space, gymnasium.Space) and isinstance(action_space, gymnasium.Space)):
        raise FractileError("online takes two Gymnasium spaces, such as spaces.Box(0, 1, (4,)) and spaces.Discrete(3).")
    action_space_of(action_space)

    def request(source: CalledSource) -> Request:
        return Request.of(source, agent, settings, config, out, eval_env)

    shown = ProgressBar() if progress else Progress()
    return OnlineAgent(observation_space, action_space, request, checked_callbacks(callback), shown)


class OnlineAgent:
    """What `fractile.online` returns. It trains only within these methods. Leaving the block saves the run.

    Attributes:
        run: What `fractile.train` would return, once the run has finished.
    """

    def __init__(
        self,
        observations: gymnasium.Space[Any],
        actions: gymnasium.Space[Any],
        request: Callable[[CalledSource], Request],
        callbacks: Sequence[Callback],
        progress: Progress,
    ) -> None:
        self._source = CalledSource(observations, actions, self._wait)
        self._source.play_out = lambda: self._new_player().act
        self._request, self._callbacks, self._progress = request(self._source), callbacks, progress
        self._source.settings = RunSettings(ignore_obs=self._request.given.get("ignore_obs", ()))
        self._ends_since_a_reward = 0
        self._coroutine: greenlet | None = None
        self._trainer: Trainer | None = None
        self._player: Player | None = None
        self._is_open = self._is_busy = self._in_episode = False
        self.run: Run | None = None

    def __enter__(self) -> "OnlineAgent":
        if self._coroutine is not None:
            raise FractileError("This agent has been used. Call fractile.online again, with the same out to resume.")
        self._coroutine, self._thread, self._is_open = greenlet(self._train), threading.get_ident(), True
        self._resume()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        if self._coroutine:
            self._coroutine.parent = getcurrent()
            with contextlib.suppress(Hangup):
                self._coroutine.throw(Hangup)
            saved = " It is saved, and the same program goes on from there." * bool(self._trainer and self._request.out)
            self._progress.note(
                f"The program left at step {self.steps:,} of training, before the run had finished.{saved}"
            )

    @property
    def finished(self) -> bool:
        """Whether training, the last evaluation and the forecasts are done. The run's policy then answers `act`."""
        return self.run is not None

    @property
    def steps(self) -> int:
        """The steps of training so far."""
        return self._trainer.loop.steps if self._trainer else 0

    @property
    def policy(self) -> Policy:
        """The run's policy, or until it has finished, the latest."""
        if self._trainer is None:
            raise FractileError("There is no policy yet, since training has not begun. Call act more often first.")
        return self.run.policy if self.run else self._trainer.policy("active")

    def act(
        self, obs: Any, mask: Any = None, *, reward: float | None = None, info: dict[str, Any] | None = None
    ) -> Any:
        """The action to take at `obs`.

        Args:
            obs: An observation of the space.
            mask: The legal actions. Give it at every call, or at none.
            reward: What was earned since the last action. An episode's first step has none, or 0.
            info: The costs since the last action, for `limits`.
        """
        self._check_can_be_called("act")
        reward = _checked_reward(reward)
        if self._in_episode and reward is None:
            raise FractileError(
                "act needs the last action's reward, as act(obs, reward=reward). If a new episode starts here, call "
                "end first."
            )
        if reward and not self._in_episode:
            raise FractileError(f"This act starts an episode, so no action has earned its reward of {reward:g}.")
        if obs is None:
            raise FractileError("act needs an observation, and got None.")
        return self._answer(Call(obs, reward if self._in_episode else None, _with_mask(info, mask)))

    def end(
        self,
        obs: Any = None,
        mask: Any = None,
        *,
        reward: float | None = None,
        terminated: bool = False,
        truncated: bool = False,
        info: dict[str, Any] | None = None,
    ) -> None:
        """Ends the episode. With no arguments, it is cut short where it stands, and its last action is dropped.

        Args:
            obs: Where the last action led. It may be left out where the episode terminated.
            mask: The legal actions there.
            reward: What the last action earned.
            terminated: True if nothing could follow.
            truncated: As Gymnasium gives it. Any end that is not terminated counts as truncated.
            info: The last action's costs, and any numbers for `info_keys`.
        """
        self._check_can_be_called("end")
        if not self._in_episode:
            raise FractileError("end was called with no episode under way. An episode starts with act(obs).")
        is_terminal, reward = bool(checked_flags("terminated", terminated)), _checked_reward(reward)
        is_bare = obs is None and reward is None and not is_terminal
        if not is_bare and (reward is None or (obs is None and not is_terminal)):
            raise FractileError(
                "end needs the last reward, as end(reward=reward, terminated=True), or at a time limit the last "
                "observation too, as end(obs, reward=reward)."
            )
        if is_bare and self._ends_since_a_reward >= _MOST_EMPTY_EPISODES:
            raise FractileError(
                f"{_MOST_EMPTY_EPISODES} episodes in a row have had no reward, so nothing can be learned. Give the "
                "last action's, as end(reward=reward, terminated=True)."
            )
        self._answer(Call(obs, reward, _with_mask(info, mask), is_terminal, ended=True))

    def _check_can_be_called(self, method: str) -> None:
        if not self._is_open:
            raise FractileError(
                f"{method} works only inside `with fractile.online(...) as agent:`. Afterwards, use agent.policy."
            )
        if threading.get_ident() != self._thread:
            raise FractileError(f"Call {method} from the thread that entered the with block.")
        if self._is_busy:
            raise FractileError(f"{method} was called from a callback or a rule, while the agent was at work.")
        if not self._coroutine and self.run is None:
            raise FractileError(f"An earlier error ended the training, so {method} cannot go on. Leave the with block.")

    def _answer(self, call: Call) -> Any:
        self._source.hear(call)
        self._in_episode = not call.ended
        self._ends_since_a_reward = self._ends_since_a_reward + call.ended if call.reward is None else 0
        action = self._resume() if self._coroutine else None
        if action is not None or call.ended:
            return action
        assert self._source.reader and self._source.step
        step = self._source.step
        if self._player is None:
            self._player, step = self._new_player(), step._replace(restarted=step.restarted | True)
        return self._source.reader.task.actions.action(self._player.act(step)[0])

    def _resume(self) -> Any:
        assert self._coroutine is not None
        self._coroutine.parent, self._is_busy = getcurrent(), True
        try:
            return self._coroutine.switch()
        finally:
            self._is_busy = False

    def _wait(self, action: Any) -> None:
        assert self._coroutine is not None and self._coroutine.parent is not None
        self._coroutine.parent.switch(action)

    def _new_player(self) -> Player:
        """For the steps that the trainer has no use for."""
        if self._trainer:
            return record_of(self.policy).player(1)
        assert self._source.reader is not None
        task = self._source.reader.task
        guide = Start.of(self._request.start, task).guide(self._source, self._source.settings)
        return guide.player(1) if guide else RandomPlayer(task, 0)

    def _train(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._progress.close)
            self._trainer = trainer = launch(self._request, self._progress, stack)
            trainer.train(self._callbacks, self._progress, defers_signals=True)
        try:
            self.run = ended_run(trainer, self._request, self._progress)
        except LimitsNotMet as error:
            self.run = error.run
            raise
        for line in summary_lines(self.run):
            self._progress.note(line)


def _checked_reward(reward: Any) -> float | None:
    return reward if reward is None or type(reward) is float else float(checked_rewards(reward))


def _with_mask(info: dict[str, Any] | None, mask: Any) -> dict[str, Any]:
    if not isinstance(info := {} if info is None else info, dict):
        raise FractileError(f"info must be a dict, and not {type(info).__name__}.")
    return info if mask is None else info | {MASK_KEY: mask}
