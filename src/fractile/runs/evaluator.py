"""Evaluation during a run, on environments and seeds of its own."""

from collections.abc import Callable
from itertools import takewhile

from fractile.envs.source import Source
from fractile.envs.vector_env import VectorEnv
from fractile.policies.record import PolicyRecord
from fractile.runs.evaluation import Evaluation, scored
from fractile.runs.rollouts import Protocol, moves
from fractile.settings.run import RunSettings


class Evaluator:
    """`periodic` is false where the only environment is the one in training, which can be borrowed only at the end."""

    def __init__(self, source: Source, settings: RunSettings, periodic: bool) -> None:
        self.source, self._settings, self.periodic = source, settings, periodic
        self._vector_env: VectorEnv | None = None

    def evaluated(self, policy: PolicyRecord, episodes: int, seed: int, interrupted: Callable[[], bool]) -> Evaluation:
        """Meaningless if it was interrupted."""
        run, step = self._settings, policy.step
        if self._vector_env is None:
            self._vector_env = self.source.evaluation_env(run.eval_episodes, run)
        protocol = Protocol(seed, policy.risk(), run.eval_epsilon, run.eval_max_steps)
        played = takewhile(lambda _: not interrupted(), moves(policy, self._vector_env, protocol, episodes))
        try:
            return scored(policy, played, episodes, run.info_keys)
        except Exception as error:
            error.add_note(f"This happened in the evaluation at step {step} of training.")
            raise

    def close(self) -> None:
        if self._vector_env is not None:
            self._vector_env.close()
