"""Episodes that are each played once, within an allowance of steps and time."""

import math
from collections.abc import Callable
from itertools import takewhile

from fractile.envs.vector_env import VectorEnv
from fractile.policies.record import PolicyRecord
from fractile.seeds import derived_seed
from fractile.system.deadline import Deadline, now
from fractile.training.evaluation.result import Evaluation, scored
from fractile.training.evaluation.rollouts import Protocol, moves


class Interrupted(Exception):
    pass


class FreshPlay:
    """A test may take `least_steps` whatever the time, since too short a one would fail any policy."""

    def __init__(
        self,
        envs: VectorEnv,
        seed: int,
        steps: float,
        least_steps: float,
        deadline: Deadline,
        interrupted: Callable[[], bool],
    ) -> None:
        self._envs, self._seed, self._deadline, self._interrupted = envs, seed, deadline, interrupted
        self._steps_left, self._rounds, self._length, self._step_seconds = steps, 0, 1.0, 0.0
        self.width, self._least_steps = envs.num_envs, least_steps

    def __call__(self, policy: PolicyRecord, episodes: int) -> Evaluation:
        """With no random actions, whatever `eval_epsilon` is, since the check is of the policy that users get."""
        self._rounds, began = self._rounds + 1, now()
        protocol = Protocol(derived_seed(self._seed, self._rounds), policy.risk(), 0.0, policy.run.eval_max_steps)
        played = takewhile(lambda _: not self._interrupted(), moves(policy, self._envs, protocol, episodes))
        result = scored(policy, played, episodes)
        if self._interrupted():
            raise Interrupted
        steps = max(1, int(result.lengths.sum()))
        self._steps_left, self._length = self._steps_left - steps, steps / episodes
        if self._rounds > 1:  # The first compiles.
            self._step_seconds = (now() - began) / steps
        return result

    def least_episodes(self) -> float:
        return self._least_steps / self._length

    def episodes_left(self) -> float:
        """If they are like the last ones."""
        in_time = self._deadline.left() / self._step_seconds if self._step_seconds else math.inf
        return max(0, min(self._steps_left, in_time)) / self._length
