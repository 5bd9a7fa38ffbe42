"""A run from its start or its checkpoint to its end. Logs, evaluations and checkpoints happen between chunks."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from fractile.agents.faults import Diverged, fault_error
from fractile.agents.probe import probe
from fractile.config.settings.flat import Settings
from fractile.config.settings.run import PERIODS, RunSettings
from fractile.envs.called import Hangup
from fractile.envs.source import Source
from fractile.envs.vector_env import Snapshot
from fractile.errors import FractileError
from fractile.policies.forecaster import forecaster_arrays
from fractile.policies.policy import Policy, record_of
from fractile.system.deadline import now
from fractile.system.signals import Signals
from fractile.training.best import Best
from fractile.training.divergence import likely_cause
from fractile.training.evaluation.evaluator import Evaluator
from fractile.training.evaluation.result import Evaluation
from fractile.training.forecasts import fitted_forecasters, needs_forecaster
from fractile.training.length.pacing import Pacing
from fractile.training.length.periods import Period
from fractile.training.limits.fresh_play import Interrupted
from fractile.training.loops.loop import Loop
from fractile.training.metrics import evaluation_metrics, probe_metrics
from fractile.training.policies import RunPolicies
from fractile.training.progress import Progress
from fractile.training.stopping import Callback, stop_by_callbacks, stop_by_settings
from fractile.training.storage.checkpoint import Arrays, write_checkpoint
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import Logs, Row, latest, metric_prefix, read_rows

_CHUNK_SECONDS = 0.25  # Short enough that the progress bar moves and a signal is answered soon.
_PRETRAINING_SHARE = 0.4  # Of the minutes that are left.


def pretrain(loop: Loop, run: RunSettings, pacing: Pacing, progress: Progress) -> None:
    if run.pretraining_updates:
        progress.note(f"Pretraining, for {run.pretraining_updates:,} updates.")
        loop.pretrain(run.pretraining_updates, pacing.budget.deadline.part(_PRETRAINING_SHARE))
    pacing.status.is_pretrained = True


class Trainer:
    """The loop and the policies must have been started, or restored from the checkpoint whose status `pacing` has."""

    def __init__(
        self,
        settings: Settings,
        loop: Loop,
        pacing: Pacing,
        policies: RunPolicies,
        evaluator: Evaluator,
        forecast_source: Source,
        folder: RunFolder | None,
    ) -> None:
        self.settings, self.loop, self.pacing, self.folder = settings, loop, pacing, folder
        self._policies, self._evaluator, self._forecast_source = policies, evaluator, forecast_source
        self._probe, self._status = loop.functions.compiled(probe, seldom=True), pacing.status
        self._periods = {name: Period.of(name, settings.run) for name in PERIODS}
        self.stopped = ""  # Why the run ended before its last step.
        self._saved = self._status.step, self._status.logged_step
        self._episodes: Snapshot | None = None  # Kept here once the loop is closed.
        self._is_closed = False
        self.rows: list[Row] = []
        if folder:
            with folder.writing():
                self._logs = Logs(folder, self._status)
            self.rows = read_rows(folder)
        self._rate_since = loop.steps, now()

    @property
    def finished(self) -> bool:
        return self.loop.steps >= self.pacing.length.end

    def policy(self, learner: str) -> Policy:
        """The run's policy: the latest, unless the run has ended and its best is clearly better."""
        is_outdone = learner == "active" and self._status.outdone_step == self.loop.steps
        return Policy(self._policies.record(learner, best=is_outdone))

    def train(self, callbacks: Sequence[Callback], progress: Progress, defers_signals: bool = False) -> None:
        """A signal waits for the end of a chunk if the run has a folder, or `defers_signals`."""
        chunk_steps, loop = 1, self.loop
        with Signals(enabled=defers_signals or self.folder is not None) as signals, self._saving_on_error(Hangup):
            while True:
                row = self.record(lambda: signals.received is not None, progress)
                progress.update(loop.steps, self.pacing.known_end, self._recent_score())
                if row and callbacks:
                    with self._saving_on_error():
                        policy = Policy(self._policies.record("active"))
                        self.stopped = stop_by_callbacks(callbacks, row, policy) or self.stopped
                if self.stopped or self.finished or signals.received:
                    break
                first, began = loop.steps, now()
                if not self._advanced(min(self.next_pause(), first + chunk_steps), signals):
                    break
                made, seconds = loop.steps - first, now() - began
                chunk_steps = math.ceil(made * min(4, _CHUNK_SECONDS / max(seconds, 1e-6)))
                if first < self.settings.run.warmup_steps <= loop.steps:  # Steps get slower here.
                    chunk_steps = 1
            if (why := self.why_it_ended()) and not signals.received:
                progress.note(why)
            self.finish(lambda: signals.received is not None, progress)
            if signals.received and self.folder:
                progress.note(f"Saved at step {loop.steps:,}. The same command goes on from there.")

    def why_it_ended(self) -> str:
        """Empty for a run that has taken the steps that it was given."""
        return self.pacing.why_it_ended(self.loop.steps) if self.finished else self.stopped

    def finish(self, interrupted: Callable[[], bool], progress: Progress) -> None:
        """Saves the training. Then it chooses the run's policy, fits the forecasters that are due, and saves again."""
        self.save()
        step, deadline = self.loop.steps, self.pacing.budget.deadline
        if self.settings.run.limits:
            self._check_limits(interrupted, progress)
        elif self.settings.run.keep_best and self._status.compared_step != step == self._evaluated_step():
            verdict = self._policies.shortfall(self._evaluator, lambda: interrupted() or deadline.left() <= 0)
            if not interrupted():
                self._status.compared_step, self._status.outdone_step = step, step if verdict else -1
                self.save(again=bool(verdict))
                if verdict:
                    progress.note(verdict)
        policies = (record_of(self.policy(name)) for name in self.settings.learners)
        due = [own for own in policies if needs_forecaster(self.settings, step, forecaster_arrays(own.forecaster))]
        if interrupted() or not due:
            return
        self._close_loop()
        source, state, deadline = self._forecast_source, self.loop.state, self.pacing.budget.for_the_forecasts()
        fitted = fitted_forecasters(due, source, self.rows, state, deadline, interrupted, progress)
        for own in due if fitted else ():
            self._policies.keep_forecaster(own, fitted[own.learner])
        self.save(again=bool(fitted))

    def next_pause(self) -> int:
        step = self.loop.steps
        ends = self.pacing.length.end, self.settings.run.warmup_steps, self.pacing.next_look()
        return int(min(own for own in (*ends, *(own.next_after(step) for own in self._periods.values())) if own > step))

    def record(self, interrupted: Callable[[], bool], progress: Progress) -> Row | None:
        """Logs, evaluates and saves, as far as they are due. Returns the log's new row, if there is one."""
        run, step, logged, budget = self.settings.run, self.loop.steps, self._status.logged_step, self.pacing.budget
        with self._explaining_divergence():
            self.loop.state.fault.check(self.loop.agent.task)
        if self.pacing.reviewed(self.loop.agent, self.loop.state, length := latest(self.rows, "train/length", 1)):
            self.loop.functions.numbers.set(self.pacing.scheduled())
        ending, is_warm = self.finished and logged < step, step >= run.warmup_steps
        if run.pretraining_updates and not self._status.is_pretrained:
            if not (step and (is_warm or ending)):  # Until then the network knows nothing, so nothing is said of it.
                return None
            pretrain(self.loop, run, self.pacing, progress)
        # What a run starts from is evaluated too, so that its policy is never clearly worse.
        is_start = run.warmup_policy != "random" and logged < run.warmup_steps and is_warm
        is_due = is_start or (self._periods["eval"].passed(logged, step) and budget.affords_evaluation())
        is_due &= self._evaluator.periodic
        evaluating, row = (ending or is_due) and run.eval_episodes > 0, None
        if ending or evaluating or self._periods["log"].passed(logged, step):
            trained_until, results = now(), {}
            if ending and not self._evaluator.periodic:
                self.save()  # The training is kept, whatever this first evaluation does.
            if evaluating:
                results = self._evaluations(length, interrupted)
            if interrupted():  # The row is made when the run resumes.
                return None
            self._policies.best |= {name: best for name, (_, best) in results.items()}
            with self._explaining_divergence():
                row = self._logged({name: result for name, (result, _) in results.items()}, trained_until)
        self.stopped = stop_by_settings(run, self.rows)
        if self._periods["checkpoint"].passed(self._saved[0], step):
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
        status.best = {name: best.to_json() for name, best in self._policies.best.items()}
        status.best_check = self._policies.best_check
        status.step, status.elapsed_seconds = self.loop.steps, self.pacing.budget.deadline.elapsed()
        with self.folder.writing(status.step):
            status.log_bytes = self._logs.synced_lengths()
            write_checkpoint(self.folder, status, self._files())
        self._saved = status.step, status.logged_step

    def _check_limits(self, interrupted: Callable[[], bool], progress: Progress) -> None:
        self._status.step = self.loop.steps
        if interrupted() or not self._status.awaits_check(self.settings.run):
            return
        progress.note("Checking the limits on fresh episodes.")
        self._close_loop()
        with contextlib.suppress(Interrupted):
            self._policies.check_limits(self._evaluator.source, self.pacing.budget.for_the_check(), interrupted)
            self._status.outdone_step = self.loop.steps
            self.save(again=True)

    def _close_loop(self) -> None:
        """A simulator may allow only so many copies at once."""
        if not self._is_closed:
            self._episodes, self._is_closed = self.loop.snapshot() if self.folder else {}, True
            self.loop.close()

    def _evaluations(self, length: float, interrupted: Callable[[], bool]) -> dict[str, tuple[Evaluation, Best]]:
        """`length` is that of the recent training episodes."""
        budget, evaluator = self.pacing.budget, self._evaluator
        rows = [*self.rows, self.loop.state.episode_stats.metrics()]
        began, before = budget.deadline.elapsed(), evaluator.steps_played
        with self._saving_on_error():
            results = self._policies.evaluations(evaluator, rows, budget.affordable_steps(), interrupted)
        logged = sum(int(result.lengths.sum()) for result, _ in results.values())
        budget.evaluated(budget.deadline.elapsed() - began, logged / max(1, evaluator.steps_played - before), length)
        return results

    def _advanced(self, until_steps: int, signals: Signals) -> bool:
        """Trains one chunk. False if the signal that stops the run also killed the environment's own process."""
        try:
            self.loop.advance(until_steps)
            self._policies.statistics = self._policies.statistics and self.loop.statistics()
        except (Exception, KeyboardInterrupt):
            if signals.received is None or signals.repeated:
                raise
            self.loop.state.fault.check(self.loop.agent.task)
            self._episodes = {}
        return self._episodes is None

    @contextlib.contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except Diverged as error:
            cause = likely_cause(self.loop.agent, self.loop.state, self.settings, bool(self._policies.parts))
            raise FractileError(f"{error} {cause}") from None

    @contextlib.contextmanager
    def _saving_on_error(self, kind: type[BaseException] = Exception) -> Iterator[None]:
        """Saves the run if a user's code raises between chunks, since the training itself is sound."""
        try:
            yield
        except kind:
            self.save()
            raise

    def _files(self) -> Iterator[tuple[str, Arrays]]:
        yield from self._policies.files()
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
            figures = evaluation_metrics(result, self.settings.run.parsed_limits)
            row |= {metric_prefix(name) + metric: value for metric, value in figures.items()}
        measured, histograms = probe_metrics(jax.device_get(self._probe(state)), step) if row["updates"] else ({}, {})
        row |= measured | {"elapsed_seconds": round(self.pacing.budget.deadline.elapsed(), 3)}
        if step > first:
            row["steps_per_second"] = round((step - first) / max(trained_until - since, 1e-6), 1)
        if self.folder:
            with self.folder.writing(step):
                self._logs.append(row, histograms)
        self.rows.append(row)
        self._status.ended = np.add(self._status.ended, state.episode_stats.ended()).tolist()
        self.loop.state = state._replace(episode_stats=state.episode_stats.cleared())
        self._status.logged_step, self._rate_since = step, (step, now())
        return row

    def _recent_score(self) -> str:
        for row in (*reversed(self.rows), self.loop.state.episode_stats.metrics()):
            for name in ("return", "reward_per_step"):
                if f"train/{name}" in row:
                    return f"{name.replace('_', ' ')} {row[f'train/{name}']:.4g}"
        return ""

    def _evaluated_step(self) -> float | None:
        return next((row["step"] for row in reversed(self.rows) if "eval/return" in row), None)
