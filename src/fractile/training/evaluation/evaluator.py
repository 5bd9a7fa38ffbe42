"""Evaluation during a run, on environments and seeds of its own."""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile

from fractile.config.settings.run import RunSettings
from fractile.envs.source import Source
from fractile.envs.vector_env import VectorEnv
from fractile.policies.record import PolicyRecord
from fractile.system import deadline
from fractile.training.evaluation.result import Evaluation, scored
from fractile.training.evaluation.rollouts import Protocol, moves
from fractile.training.length.budget import CHOOSING_SHARE
from fractile.training.storage.logs import Row

_SHORTEST_STRETCH = 50
_MAKING_SHARE = 0.01  # Of a run's minutes, for making environments.
_STEPS_FOR_COSTS, _MOST_FOR_COSTS = 20_000, 2_000


class Evaluator:
    """`periodic` is false where the only environment is the one in training, which can be borrowed only at the end."""

    def __init__(self, source: Source, settings: RunSettings, periodic: bool) -> None:
        self.source, self._settings, self.periodic = source, settings, periodic
        self._vector_env: VectorEnv | None = None
        self.steps_played, self._episode_seconds = 0, 0.0

    def step_limit(
        self, policy: PolicyRecord, rows: Sequence[Row], affordable_steps: float, interrupted: Callable[[], bool]
    ) -> int:
        """Where no episode has ever ended, short stretches keep evaluation to `eval_share` of the run.

        Before the first evaluation, one episode at full length shows whether they do end. `rows` end with the newest.
        The clock may allow only `affordable_steps`.
        """
        run, evaluated = self._settings, [row for row in rows if "eval/return" in row]
        if not run.eval_share or any("train/return" in row for row in rows):
            return run.eval_max_steps
        longest = int(min(run.eval_max_steps, max(_SHORTEST_STRETCH, affordable_steps)))
        if evaluated:
            is_endless = all("eval/reward_per_step" in row for row in evaluated)
        else:
            is_endless = self.evaluated(policy, 1, run.seed, longest, interrupted).cut_short > 0
        steps = policy.step if run.sizes_itself else run.steps
        period = min(run.eval_period_steps or steps, run.steps) if self.periodic else steps
        # A candidate for the best policy plays as many episodes again.
        affordable = max(
            _SHORTEST_STRETCH, int(min(run.eval_share * period, affordable_steps) / (2 * run.eval_episodes))
        )
        return min(affordable, run.eval_max_steps) if is_endless else run.eval_max_steps

    def logged_episodes(self, length: float) -> int:
        """A few episodes say nothing of a rare cost, so with limits it plays more where they are short."""
        run = self._settings
        steps = min(_STEPS_FOR_COSTS, (run.eval_period_steps or run.steps) / 4) * bool(run.limits)
        return int(max(run.eval_episodes, min(steps / length, _MOST_FOR_COSTS)))

    def affordable_episodes(self, wanted: float) -> int:
        """As many as the clock allows, by the last ones played, and at least `eval_episodes`."""
        run = self._settings
        if run.minutes and self._episode_seconds:
            wanted = min(wanted, CHOOSING_SHARE * 60 * run.minutes / self._episode_seconds)
        return int(max(run.eval_episodes, wanted))

    def evaluated(
        self, policy: PolicyRecord, episodes: int, seed: int, max_steps: int, interrupted: Callable[[], bool]
    ) -> Evaluation:
        """Plays the episodes. Discard the result if it was interrupted."""
        run, step = self._settings, policy.step
        if self._vector_env is None:
            seconds = _MAKING_SHARE * 60 * run.minutes or math.inf
            self._vector_env = self.source.evaluation_env(self.source.affordable_envs(run.eval_episodes, seconds), run)
        protocol, began = Protocol(seed, policy.risk(), run.eval_epsilon, max_steps), deadline.now()
        played = takewhile(lambda _: not interrupted(), moves(policy, self._vector_env, protocol, episodes))
        try:
            result = scored(policy, played, episodes, run.info_keys)
        except Exception as error:
            error.add_note(f"This happened in the evaluation at step {step} of training.")
            raise
        self.steps_played += int(result.lengths.sum())
        self._episode_seconds = (deadline.now() - began) / episodes
        return result

    def close(self) -> None:
        if self._vector_env is not None:
            self._vector_env.close()
