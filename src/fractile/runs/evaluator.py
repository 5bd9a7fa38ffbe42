"""Evaluation during a run, on environments and seeds of its own."""

from collections.abc import Callable
from itertools import takewhile

from fractile.envs.sources import Source
from fractile.envs.vector_env import VectorEnv
from fractile.policies.policy import Policy, record_of
from fractile.runs.rollouts import Protocol, moves, scored
from fractile.seeds import derived_seed
from fractile.settings.run import RunSettings


class Evaluator:
    """`periodic` is false where the only environment is the one in training, which can be borrowed only at the end."""

    def __init__(self, source: Source, settings: RunSettings, periodic: bool) -> None:
        self._source, self._settings, self.periodic = source, settings, periodic
        self._vector_env: VectorEnv | None = None

    def mean_return(self, trained: Policy, step: int, interrupted: Callable[[], bool]) -> float:
        """Meaningless if it was interrupted."""
        run, policy = self._settings, record_of(trained)
        if self._vector_env is None:
            self._vector_env = self._source.evaluation_env(run.eval_episodes, run)
        protocol = Protocol(derived_seed(run.seed, step), policy.risk(), run.eval_epsilon, run.eval_max_steps)
        played = takewhile(lambda _: not interrupted(), moves(policy, self._vector_env, protocol, run.eval_episodes))
        try:
            return scored(played, run.eval_episodes).mean
        except Exception as error:
            error.add_note(f"This happened in the evaluation at step {step} of training.")
            raise

    def close(self) -> None:
        if self._vector_env is not None:
            self._vector_env.close()
