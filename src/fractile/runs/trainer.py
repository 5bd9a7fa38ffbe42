"""A run from its start or its checkpoint to its end. Logs, evaluations and checkpoints happen between chunks."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

from fractile.agents.actor import Actor
from fractile.agents.faults import fault_error
from fractile.agents.probe import probe
from fractile.policies.policy import Policy
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.runs.evaluator import Evaluator
from fractile.runs.loop import Loop
from fractile.runs.metrics import probe_metrics
from fractile.runs.progress import Progress
from fractile.runs.signals import Signals
from fractile.settings.flat import Settings
from fractile.storage.checkpoint import Arrays, Checkpoint, RunStatus, write_checkpoint
from fractile.storage.folder import RunFolder
from fractile.storage.logs import Logs, Row, metric_prefix, read_rows
from fractile.storage.state_files import host_copy, state_files

Callback = Callable[[Row, Policy], object]
_CHUNK_SECONDS = 0.25  # Short enough that the progress bar moves and a signal is answered soon.


class Trainer:
    """The loop must have been started, or restored from `checkpoint`."""

    def __init__(
        self,
        settings: Settings,
        loop: Loop,
        evaluator: Evaluator,
        folder: RunFolder | None,
        checkpoint: Checkpoint | None,
        parts: dict[str, str],
    ) -> None:
        self.settings, self.loop, self.folder, self._evaluator = settings, loop, folder, evaluator
        actor, self._parts = loop.agent.actors["active"], parts
        self._functions = {
            name: PolicyFunctions(Actor(actor.task, actor.stacking, learner.architecture, learner.risk))
            for name, learner in loop.agent.learners.items()
        }
        self._probe = jax.jit(partial(probe, loop.agent))
        self._status = checkpoint.status if checkpoint else RunStatus()
        self._best = {name: checkpoint.read(f"best-{name}") for name in self._status.best} if checkpoint else {}
        self._saved = self._status.step, self._status.logged_step
        self._episodes_lost = False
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
        params = jax.device_put(host_copy(self.loop.state.learners[learner].params))
        return Policy(
            PolicyRecord(self._functions[learner], params, self.settings, learner, self.loop.steps, self._parts)
        )

    def train(self, callback: Callback | None, progress: Progress) -> None:
        chunk_steps, loop = 1, self.loop
        with Signals(enabled=self.folder is not None) as signals:
            while True:
                row = self.record(lambda: signals.received is not None)
                progress.update(loop.steps, self.settings.run.steps, self._recent_return())
                with self._saving_on_error():
                    stopped = row and callback and callback(dict(row), self.policy("active"))
                if stopped or self.finished or signals.received:
                    break
                first, began = loop.steps, time.monotonic()
                if not self._advanced(min(self.next_pause(), first + chunk_steps), signals):
                    break
                made, seconds = loop.steps - first, time.monotonic() - began
                chunk_steps = math.ceil(made * min(4, _CHUNK_SECONDS / max(seconds, 1e-6)))
                if first < self.settings.run.warmup_steps <= loop.steps:  # Steps get slower here.
                    chunk_steps = 1
            self.save()
            if signals.received:
                progress.note(f"Saved at step {loop.steps:,}. The same command goes on from there.")

    def next_pause(self) -> int:
        run, step = self.settings.run, self.loop.steps
        periods = filter(None, (run.log_period_steps, run.eval_period_steps, run.checkpoint_period_steps))
        ends = [end for end in (run.steps, run.warmup_steps) if end > step]
        return min(*ends, run.steps, *((step // period + 1) * period for period in periods))

    def record(self, interrupted: Callable[[], bool]) -> Row | None:
        """Does what is due at this step. Gives the log's new row, if there is one."""
        run, step, logged = self.settings.run, self.loop.steps, self._status.logged_step
        self.loop.state.fault.check()
        ending = self.finished and logged < step
        evaluating = ending or (self._evaluator.periodic and _passed(run.eval_period_steps, logged, step))
        evaluating, row = evaluating and run.eval_episodes > 0, None
        if ending or evaluating or _passed(run.log_period_steps, logged, step):
            now = time.monotonic()
            if ending and not self._evaluator.periodic:
                self.save()  # The training is kept, whatever this first evaluation does.
            names = self._functions if evaluating else ()
            with self._saving_on_error():
                scores = {name: self._evaluator.mean_return(self.policy(name), step, interrupted) for name in names}
            if interrupted():  # The row is made when the run resumes.
                return None
            row = self._logged(scores, now)
        if _passed(run.checkpoint_period_steps, self._saved[0], step):
            self.save()
        return row

    def save(self) -> None:
        status, state = self._status, self.loop.state
        if self.folder is None or self._saved == (self.loop.steps, status.logged_step):
            return
        if not all(
            np.isfinite(array).all() for learner in state.learners.values() for array in learner.params.values()
        ):
            raise fault_error("diverged", self.loop.steps)
        status.step, status.elapsed_seconds = self.loop.steps, time.monotonic() - self._began
        with self.folder.writing(status.step):
            status.log_bytes = self._logs.synced_lengths()
            write_checkpoint(self.folder, status, self._files())
        self._saved = status.step, status.logged_step

    def _advanced(self, until_steps: int, signals: Signals) -> bool:
        """False where the signal that stops the run has also killed a process of the environment's own."""
        try:
            self.loop.advance(until_steps)
        except (Exception, KeyboardInterrupt):
            if signals.received is None or signals.repeated:
                raise
            self.loop.state.fault.check()
            self._episodes_lost = True
        return not self._episodes_lost

    @contextlib.contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """For the user's code that runs between chunks, where the training itself is sound."""
        try:
            yield
        except Exception:
            self.save()
            raise

    def _files(self) -> Iterator[tuple[str, Arrays]]:
        yield from state_files(self.loop.agent, self.loop.state)
        yield from ((f"best-{name}", params) for name, params in self._best.items())
        yield "episodes", {} if self._episodes_lost else self.loop.snapshot()

    def _logged(self, scores: dict[str, float], trained_until: float) -> Row:
        state, step, (first, since) = self.loop.state, self.loop.steps, self._rate_since
        row: Row = {"step": step, "updates": int(state.updates), **state.episode_stats.metrics()}
        row |= {f"{metric_prefix(name)}eval/return": score for name, score in scores.items()}
        measured, histograms = probe_metrics(jax.device_get(self._probe(state)), step) if row["updates"] else ({}, {})
        row |= measured | {"elapsed_seconds": round(time.monotonic() - self._began, 3)}
        if step > first:
            row["steps_per_second"] = round((step - first) / max(trained_until - since, 1e-6), 1)
        for name, score in scores.items():
            if name not in self._best or score >= self._status.best[name]["return"]:
                self._status.best[name] = {"step": step, "return": score}
                self._best[name] = host_copy(state.learners[name].params)
        if self.folder:
            with self.folder.writing(step):
                self._logs.append(row, histograms)
        self.rows.append(row)
        self.loop.state = state._replace(episode_stats=state.episode_stats.cleared())
        self._status.logged_step, self._rate_since = step, (step, time.monotonic())
        return row

    def _recent_return(self) -> float | None:
        rows = (row["train/return"] for row in reversed(self.rows) if "train/return" in row)
        return next(rows, self.loop.state.episode_stats.metrics().get("train/return"))


def _passed(period: int, earlier: int, step: int) -> bool:
    return bool(period) and step // period > earlier // period
