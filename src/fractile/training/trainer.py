"""A run from its start or its checkpoint to its end. Logs, evaluations and checkpoints happen between chunks."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from fractile.agents.faults import Diverged, fault_error
from fractile.agents.probe import probe
from fractile.config.building.own_parts import Parts
from fractile.config.part_names import part_descriptions
from fractile.config.settings.flat import Settings
from fractile.envs.source import Source
from fractile.envs.vector_env import Snapshot
from fractile.envs.wrappers import Statistics
from fractile.errors import FractileError
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.policies.forecaster import AnyForecaster, forecaster_arrays, forecaster_from
from fractile.policies.policy import Policy, record_of
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.seeds import derived_seed
from fractile.system.signals import Signals
from fractile.training.best import Best, better_of
from fractile.training.divergence import likely_cause
from fractile.training.evaluation.evaluator import Evaluator
from fractile.training.evaluation.result import Evaluation
from fractile.training.forecasts import fitted_forecasters, needs_forecaster
from fractile.training.loops.loop import Loop
from fractile.training.metrics import evaluation_metrics, probe_metrics
from fractile.training.progress import Progress
from fractile.training.stopping import Callback, stop_by_callbacks, stop_by_settings
from fractile.training.storage.checkpoint import Arrays, Checkpoint, RunStatus, write_checkpoint
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import Logs, Row, metric_prefix, read_rows
from fractile.training.storage.state_files import host_copy, state_files

_CHUNK_SECONDS = 0.25  # Short enough that the progress bar moves and a signal is answered soon.


class Trainer:
    """The loop must have been started, or restored from `checkpoint`."""

    def __init__(
        self,
        settings: Settings,
        loop: Loop,
        evaluator: Evaluator,
        forecast_source: Source,
        folder: RunFolder | None,
        checkpoint: Checkpoint | None,
        parts: Parts,
        fingerprints: Fingerprints | None,
    ) -> None:
        self.settings, self.loop, self.folder, self._evaluator = settings, loop, folder, evaluator
        self._functions: dict[str, PolicyFunctions] = {
            name: loop.functions.kept(
                name, partial(PolicyFunctions, settings, name, loop.agent.task, parts)
            ).for_a_new_run()
            for name in settings.learners
        }
        self._parts, self._statistics = part_descriptions(parts), loop.statistics()
        self._probe = loop.functions.compiled(probe, seldom=True)
        self._status = checkpoint.status if checkpoint else RunStatus()
        self._best: dict[str, Best] = {}
        self._forecast_source, self._fingerprints = forecast_source, fingerprints
        self._forecasters: dict[tuple[str, int], AnyForecaster] = {}  # By the learner, and the step of its policy.
        if checkpoint:
            self._restore_policies(checkpoint)
        self.stopped = ""  # Why the run ended before its last step.
        self._saved = self._status.step, self._status.logged_step
        self._episodes: Snapshot | None = None  # Kept here once the loop is closed.
        self.rows: list[Row] = []
        if folder:
            with folder.writing():
                self._logs = Logs(folder, self._status)
            self.rows = read_rows(folder)
        self._began = time.monotonic() - self._status.elapsed_seconds
        self._rate_since = loop.steps, time.monotonic()

    @property
    def finished(self) -> bool:
        return self.loop.steps >= self.settings.run.steps

    def policy(self, learner: str) -> Policy:
        params = host_copy(self.loop.state.learners[learner].params)
        return Policy(self._record(learner, params, self.loop.steps, self._statistics))

    def train(self, callbacks: Sequence[Callback], progress: Progress) -> None:
        chunk_steps, loop = 1, self.loop
        with Signals(enabled=self.folder is not None) as signals:
            while True:
                row = self.record(lambda: signals.received is not None)
                progress.update(loop.steps, self.settings.run.steps, self._recent_score())
                if row and callbacks:
                    with self._saving_on_error():
                        self.stopped = stop_by_callbacks(callbacks, row, self.policy("active")) or self.stopped
                if self.stopped or self.finished or signals.received:
                    break
                first, began = loop.steps, time.monotonic()
                if not self._advanced(min(self.next_pause(), first + chunk_steps), signals):
                    break
                made, seconds = loop.steps - first, time.monotonic() - began
                chunk_steps = math.ceil(made * min(4, _CHUNK_SECONDS / max(seconds, 1e-6)))
                if first < self.settings.run.warmup_steps <= loop.steps:  # Steps get slower here.
                    chunk_steps = 1
            if self.stopped and not self.finished and not signals.received:
                progress.note(self.stopped)
            self.finish(lambda: signals.received is not None, progress)
            if signals.received:
                progress.note(f"Saved at step {loop.steps:,}. The same command goes on from there.")

    def finish(self, interrupted: Callable[[], bool], progress: Progress) -> None:
        """Saves the training. Then it fits the forecasters that are due, and saves them too."""
        self.save()
        policies = (record_of(self.policy(name)) for name in self._functions)
        due = [own for own in policies if needs_forecaster(self.settings, own.step, forecaster_arrays(own.forecaster))]
        if interrupted() or not due:
            return
        self._episodes = self.loop.snapshot() if self.folder else {}
        self.loop.close()  # A simulator may allow only so many copies at once.
        fitted = fitted_forecasters(due, self._forecast_source, self.rows, self.loop.state, interrupted, progress)
        self._forecasters |= {(name, self.loop.steps): forecaster for name, forecaster in fitted.items()}
        self.save(again=bool(fitted))

    def next_pause(self) -> int:
        run, step = self.settings.run, self.loop.steps
        periods = filter(None, (run.log_period_steps, run.eval_period_steps, run.checkpoint_period_steps))
        ends = [end for end in (run.steps, run.warmup_steps) if end > step]
        return min(*ends, run.steps, *((step // period + 1) * period for period in periods))

    def record(self, interrupted: Callable[[], bool]) -> Row | None:
        """Logs, evaluates and saves, as far as they are due. Returns the log's new row, if there is one."""
        run, step, logged = self.settings.run, self.loop.steps, self._status.logged_step
        with self._explaining_divergence():
            self.loop.state.fault.check(self.loop.agent.task)
        ending = self.finished and logged < step
        evaluating = ending or (self._evaluator.periodic and _passed(run.eval_period_steps, logged, step))
        evaluating, row = evaluating and run.eval_episodes > 0, None
        if ending or evaluating or _passed(run.log_period_steps, logged, step):
            now = time.monotonic()
            if ending and not self._evaluator.periodic:
                self.save()  # The training is kept, whatever this first evaluation does.
            with self._saving_on_error():
                results = self._evaluations(interrupted) if evaluating else {}
            if interrupted():  # The row is made when the run resumes.
                return None
            self._best |= {name: best for name, (_, best) in results.items()}
            with self._explaining_divergence():
                row = self._logged({name: result for name, (result, _) in results.items()}, now)
        self.stopped = stop_by_settings(run, self.rows)
        if _passed(run.checkpoint_period_steps, self._saved[0], step):
            self.save()
        return row

    def save(self, again: bool = False) -> None:
        status, state = self._status, self.loop.state
        if self.folder is None or (self._saved == (self.loop.steps, status.logged_step) and not again):
            return
        if not all(
            np.isfinite(array).all() for learner in state.learners.values() for array in learner.params.values()
        ):
            with self._explaining_divergence():
                raise fault_error("diverged", self.loop.steps)
        status.best = {name: best.to_json() for name, best in self._best.items()}
        status.step, status.elapsed_seconds = self.loop.steps, time.monotonic() - self._began
        with self.folder.writing(status.step):
            status.log_bytes = self._logs.synced_lengths()
            write_checkpoint(self.folder, status, self._files())
        self._saved = status.step, status.logged_step

    def _advanced(self, until_steps: int, signals: Signals) -> bool:
        """Trains one chunk. False if the signal that stops the run also killed the environment's own process."""
        try:
            self.loop.advance(until_steps)
            self._statistics = self._statistics and self.loop.statistics()
        except (Exception, KeyboardInterrupt):
            if signals.received is None or signals.repeated:
                raise
            self.loop.state.fault.check(self.loop.agent.task)
            self._episodes = {}
        return self._episodes is None

    def _record(self, learner: str, params: Arrays, step: int, statistics: Statistics) -> PolicyRecord:
        functions, forecaster = self._functions[learner], self._forecasters.get((learner, step))
        record = PolicyRecord(functions, jax.device_put(params), self.settings, learner, step, self._parts, statistics)
        return replace(record, forecaster=forecaster, fingerprints=self._fingerprints)

    def _restore_policies(self, checkpoint: Checkpoint) -> None:
        for name, functions in self._functions.items():
            for best in (False, True) if name in self._status.best else (False,):
                params, statistics, step, arrays, _ = checkpoint.policy(name, best)
                with checkpoint.folder.reading("checkpoints"):
                    self._forecasters[name, step] = forecaster_from(arrays, functions.actor.architecture.skeleton)
            if at := self._status.best.get(name):
                played = int(at["episodes"]), int(at["max_steps"]) or self.settings.run.eval_max_steps
                self._best[name] = Best(self._record(name, params, step, statistics), at["return"], *played)

    def _evaluations(self, interrupted: Callable[[], bool]) -> dict[str, tuple[Evaluation, Best]]:
        run, results = self.settings.run, {}
        policies = {name: record_of(self.policy(name)) for name in self._functions}
        rows = [*self.rows, self.loop.state.episode_stats.metrics()]
        max_steps = self._evaluator.step_limit(policies["active"], rows, interrupted)
        play = partial(self._evaluator.evaluated, max_steps=max_steps, interrupted=interrupted)
        for name, policy in policies.items():
            result = play(policy, run.eval_episodes, derived_seed(run.seed, policy.step))
            further = partial(play, seed=derived_seed(run.seed, "best"))
            results[name] = result, better_of(self._best.get(name), policy, result, run, max_steps, further)
        return results

    @contextlib.contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except Diverged as error:
            cause = likely_cause(self.loop.agent, self.loop.state, self.settings, bool(self._parts))
            raise FractileError(f"{error} {cause}") from None

    @contextlib.contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Saves the run if a user's code raises between chunks, since the training itself is sound."""
        try:
            yield
        except Exception:
            self.save()
            raise

    def _files(self) -> Iterator[tuple[str, Arrays]]:
        def forecaster(learner: str, step: int) -> Arrays:
            return host_copy(forecaster_arrays(self._forecasters.get((learner, step))))

        latest = {name: forecaster(name, self.loop.steps) for name in self._functions}
        yield from state_files(self.loop.agent, self.loop.state, latest)
        for name, best in self._best.items():
            yield f"best-{name}", host_copy(best.policy.params) | forecaster(name, best.policy.step)
        if self._statistics:
            yield "wrappers", self._statistics
            yield from ((f"wrappers-best-{name}", best.policy.statistics) for name, best in self._best.items())
        if self._fingerprints:
            yield "fingerprints", self._fingerprints._asdict()
        yield "episodes", self.loop.snapshot() if self._episodes is None else self._episodes

    def _logged(self, results: dict[str, Evaluation], trained_until: float) -> Row:
        state, step, (first, since) = self.loop.state, self.loop.steps, self._rate_since
        row: Row = {"step": step, "updates": int(state.updates), **state.episode_stats.metrics()}
        under_way = state.episode_stats.under_way()
        if not any("train/return" in own for own in (row, *self.rows)):
            reward, steps = np.subtract(under_way, self._status.logged_play).tolist()
            row |= {"train/reward_per_step": reward / steps} if steps == step - self._status.logged_step else {}
        self._status.logged_play = under_way
        row |= {f"train/{key}": mean for key, mean in self.loop.info_means().items()}
        for name, result in results.items():
            row |= {metric_prefix(name) + metric: value for metric, value in evaluation_metrics(result).items()}
        measured, histograms = probe_metrics(jax.device_get(self._probe(state)), step) if row["updates"] else ({}, {})
        row |= measured | {"elapsed_seconds": round(time.monotonic() - self._began, 3)}
        if step > first:
            row["steps_per_second"] = round((step - first) / max(trained_until - since, 1e-6), 1)
        if self.folder:
            with self.folder.writing(step):
                self._logs.append(row, histograms)
        self.rows.append(row)
        self.loop.state = state._replace(episode_stats=state.episode_stats.cleared())
        self._status.logged_step, self._rate_since = step, (step, time.monotonic())
        return row

    def _recent_score(self) -> str:
        for row in (*reversed(self.rows), self.loop.state.episode_stats.metrics()):
            for name in ("return", "reward_per_step"):
                if f"train/{name}" in row:
                    return f"{name.replace('_', ' ')} {row[f'train/{name}']:.4g}"
        return ""


def _passed(period: int, earlier: int, step: int) -> bool:
    return bool(period) and step // period > earlier // period
