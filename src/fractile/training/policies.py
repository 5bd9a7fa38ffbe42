"""The policies of a run in progress: each learner's latest and best, and their forecasters."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import jax

from fractile.config.building.own_parts import Parts
from fractile.config.part_names import part_descriptions
from fractile.config.settings.flat import Settings
from fractile.envs.source import Source
from fractile.envs.wrappers import Statistics
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.policies.forecaster import AnyForecaster, forecaster_arrays, forecaster_from
from fractile.policies.limit_check import LimitCheck
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.seeds import derived_seed
from fractile.system.cached_jit import CachedJit
from fractile.system.deadline import Deadline
from fractile.training.best import Best, better_of, further_episodes, shortfall
from fractile.training.evaluation.evaluator import Evaluator
from fractile.training.evaluation.result import Evaluation
from fractile.training.limits.checking import checked_on
from fractile.training.loops.loop import Loop
from fractile.training.storage.checkpoint import Arrays, Checkpoint
from fractile.training.storage.logs import Row, latest
from fractile.training.storage.state_files import host_copy, state_files


class RunPolicies:
    def __init__(self, settings: Settings, loop: Loop, parts: Parts, fingerprints: Fingerprints | None) -> None:
        self._settings, self._loop, self._fingerprints = settings, loop, fingerprints
        self._functions: dict[str, PolicyFunctions] = {
            name: loop.functions.kept(
                name, partial(PolicyFunctions, settings, name, loop.agent.task, parts, CachedJit)
            ).for_a_new_run()
            for name in settings.learners
        }
        self.parts, self.statistics = part_descriptions(parts), loop.statistics()
        self.best: dict[str, Best] = {}
        self.forecasters: dict[tuple[str, int, bool], AnyForecaster] = {}

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, functions in self._functions.items():
            for best in (False, True) if name in checkpoint.status.best else (False,):
                params, statistics, step, arrays, _, check = checkpoint.policy(name, best)
                policy = self._record(name, params, step, statistics, check)
                with checkpoint.folder.reading("checkpoints"):
                    self.keep_forecaster(policy, forecaster_from(arrays, functions.actor.architecture.skeleton))
            if at := checkpoint.status.best.get(name):
                played = int(at["episodes"]), int(at["max_steps"]) or self._settings.run.eval_max_steps
                self.best[name] = Best(policy, at["return"], *played)

    def record(self, learner: str, best: bool = False) -> PolicyRecord:
        if best:
            policy = self.best[learner].policy
        else:
            params = host_copy(self._loop.state.learners[learner].policy_params)
            policy = self._record(learner, params, self._loop.steps, self.statistics)
        return replace(policy, forecaster=self.forecasters.get(_key(policy.learner, policy.step, policy.check)))

    @property
    def best_check(self) -> LimitCheck | None:
        return self.best["active"].policy.check if "active" in self.best else None

    def keep_forecaster(self, policy: PolicyRecord, forecaster: AnyForecaster) -> None:
        self.forecasters[_key(policy.learner, policy.step, policy.check)] = forecaster

    def check_limits(self, source: Source, deadline: Deadline, interrupted: Callable[[], bool]) -> None:
        """The policy that has met the limits, or else the nearest, becomes the best."""
        newest, best = self.record("active"), self.best.get("active")
        earlier = best.policy if best and best.policy.step != newest.step and self._settings.run.keep_best else None
        policy = checked_on(source, newest, earlier, deadline, interrupted)
        assert policy.check is not None
        self.best["active"] = Best(policy, policy.check.mean_return, 0, self._settings.run.eval_max_steps)
        self.keep_forecaster(policy, None)

    def evaluations(
        self, evaluator: Evaluator, rows: Sequence[Row], affordable_steps: float, interrupted: Callable[[], bool]
    ) -> dict[str, tuple[Evaluation, Best]]:
        """Each learner's evaluation, and who is best after it. Discard them if it was interrupted."""
        run, results = self._settings.run, {}
        policies = {name: self.record(name) for name in self._functions}
        max_steps = evaluator.step_limit(policies["active"], rows, affordable_steps, interrupted)
        play = partial(evaluator.evaluated, max_steps=max_steps, interrupted=interrupted)
        for name, policy in policies.items():
            result = play(
                policy,
                evaluator.logged_episodes(latest(rows, "train/length", max_steps)),
                derived_seed(run.seed, policy.step),
            )
            further = partial(play, seed=derived_seed(run.seed, "best"))
            episodes = evaluator.affordable_episodes(further_episodes(result, run, max_steps))
            results[name] = result, better_of(self.best.get(name), policy, result, episodes, max_steps, further)
        return results

    def shortfall(self, evaluator: Evaluator, interrupted: Callable[[], bool]) -> str:
        """How the active learner's latest policy falls short of its best, if it clearly does."""
        best, seed = self.best.get("active"), derived_seed(self._settings.run.seed, "last")
        if best is None or best.policy.step == self._loop.steps:
            return ""
        episodes = evaluator.affordable_episodes(best.episodes)

        def play(policy: PolicyRecord) -> Evaluation | None:
            result = evaluator.evaluated(policy, episodes, seed, best.max_steps, interrupted)
            return None if interrupted() else result

        return shortfall(self.record("active"), best.policy, play)

    def files(self) -> Iterator[tuple[str, Arrays]]:
        """Those of a checkpoint, but for the running episodes."""

        def forecaster(learner: str, step: int, check: LimitCheck | None = None) -> Arrays:
            return host_copy(forecaster_arrays(self.forecasters.get(_key(learner, step, check))))

        newest = {name: forecaster(name, self._loop.steps) for name in self._functions}
        yield from state_files(self._loop.agent, self._loop.state, newest)
        for name, best in self.best.items():
            yield f"best-{name}", host_copy(best.policy.params) | forecaster(name, best.policy.step, best.policy.check)
        if self.statistics:
            yield "wrappers", self.statistics
            yield from ((f"wrappers-best-{name}", best.policy.statistics) for name, best in self.best.items())
        if self._fingerprints:
            yield "fingerprints", self._fingerprints._asdict()

    def _record(
        self, learner: str, params: Arrays, step: int, statistics: Statistics, check: LimitCheck | None = None
    ) -> PolicyRecord:
        functions, params = self._functions[learner], jax.device_put(params)
        record = PolicyRecord(functions, params, self._settings, learner, step, self.parts, statistics)
        return replace(record, fingerprints=self._fingerprints, check=check)


def _key(learner: str, step: int, check: LimitCheck | None) -> tuple[str, int, bool]:
    """Names a policy. The check of limits makes another one from the same step, with other multipliers."""
    return learner, step, check is not None and check.is_final
