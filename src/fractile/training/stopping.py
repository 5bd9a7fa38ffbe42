"""What ends a run before its last step: a callback, a score, or a lack of progress."""

from collections.abc import Callable, Sequence

import numpy as np

from fractile.config.part_names import name_of
from fractile.config.settings.run import RunSettings
from fractile.errors import FractileError
from fractile.policies.policy import Policy
from fractile.training.storage.logs import Row

Callback = Callable[[Row, Policy], object]
_HARDLY_VARIED = 0.08


def checked_callbacks(given: Callback | Sequence[Callback] | None) -> Sequence[Callback]:
    callbacks = () if given is None else given if isinstance(given, list | tuple) else [given]
    for callback in callbacks:
        if not callable(callback):
            raise FractileError(
                f"callback must be a function of (metrics, policy), or a list of them, not {type(callback).__name__}."
            )
    return callbacks  # type: ignore[return-value]


def stop_by_callbacks(callbacks: Sequence[Callback], row: Row, policy: Policy) -> str:
    """Calls them all. Only True stops, since a logging call may return a handle or a count."""
    answers = [(callback, callback(dict(row), policy)) for callback in callbacks]
    for callback, answer in answers:
        is_flag = getattr(answer, "dtype", type(answer)) in (bool, np.dtype(bool)) and getattr(answer, "size", 1) == 1
        if is_flag and answer:
            return f"The callback {name_of(callback)} stopped the run at step {row['step']:,}. The same call goes on."
    return ""


def stop_by_settings(run: RunSettings, rows: Sequence[Row]) -> str:
    return _stop_by_held_out(run, rows) or _stop_by_evaluations(run, rows)


def _stop_by_held_out(run: RunSettings, rows: Sequence[Row]) -> str:
    """Early stopping, by held-out loss over training loss. Both rise while values propagate, so it takes a ratio."""
    ratios = [row["held_out/ratio"] for row in rows if "held_out/ratio" in row] if run.held_out else []
    overfits = run.stop_overfit and len(ratios) > 2 and min(ratios[-2:]) > (1 + run.stop_overfit) * min(ratios)
    if overfits and not _imitates(rows):
        return (
            f"The run stopped at step {rows[-1]['step']:,}, where it began to learn the logs by heart: it fits the "
            "held-out episodes less well than the others. To go on, raise stop_overfit, or set it to 0."
        )
    return ""


def _imitates(rows: Sequence[Row]) -> bool:
    """Whether the policy mostly imitates near-deterministic logs. Then longer training helps, and it does not stop."""
    return any(row.get("held_out/behaviour", np.inf) < _HARDLY_VARIED for row in rows)


def _stop_by_evaluations(run: RunSettings, rows: Sequence[Row]) -> str:
    if run.stop_at_return == np.inf and not run.stop_patience:
        return ""
    steps, scores = ([row[name] for row in rows if "eval/return" in row] for name in ("step", "eval/return"))
    if scores and scores[-1] >= run.stop_at_return:
        return (
            f"The run stopped at step {steps[-1]:,}, where the evaluation's {scores[-1]:.6g} reached stop_at_return. "
            "To go on, raise that, or set it to inf."
        )
    scores = [row["eval/objective"] for row in rows if "eval/objective" in row] or scores
    if scores and 0 < run.stop_patience <= (since := len(scores) - 1 - int(np.argmax(scores))):
        return (
            f"The run stopped at step {steps[-1]:,}, since {since:,} evaluations in a row did not beat "
            f"{max(scores):.6g}. To go on, raise stop_patience, or set it to 0."
        )
    return ""


def check_can_stop(run: RunSettings, periodic: bool) -> None:
    name = "stop_patience" if run.stop_patience else "stop_at_return" if run.stop_at_return < np.inf else ""
    if name and not (run.eval_episodes and run.eval_period_steps):
        raise FractileError(f"{name} reads the evaluations, so eval_episodes and eval_period_steps must be above 0.")
    if name and not periodic:
        raise FractileError(
            f"{name} reads the evaluations, and a lone environment is evaluated only at the end. Give eval_env."
        )
