"""`fractile.train`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fractile.config.agent_spec import Agent
from fractile.envs.reading import warn_of_absent_keys
from fractile.errors import Location, warn
from fractile.policies.policy import Policy, record_of
from fractile.training.launch import launch
from fractile.training.limits.checking import raise_unless_met
from fractile.training.metrics import still_improving
from fractile.training.progress import Progress, ProgressBar
from fractile.training.request import Request
from fractile.training.stopping import Callback, checked_callbacks
from fractile.training.storage.logs import Row
from fractile.training.trainer import Trainer


@dataclass(frozen=True)
class Run:
    """What `fractile.train` returns: a run that has ended or was stopped.

    Attributes:
        policies: The policy of each learner: "active" and, in a tandem run, "passive".
        metrics: The rows of the log, as dicts, from before a resume too.
        settings: Every setting, resolved.
        steps: The steps taken. Parallel environments step together, so it can exceed the setting by less than `envs`.
        folder: The run folder, if there is one.
        stopped: A sentence that says why the run ended, or "" if it took the `steps` that it was given.
    """

    policies: dict[str, Policy] = field(repr=False)
    metrics: list[Row] = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    steps: int
    folder: Path | None
    stopped: str = ""

    @property
    def policy(self) -> Policy:
        """The final policy, unless an earlier one is clearly better."""
        return self.policies["active"]


def train(
    env: Any = None,
    agent: Agent | str | None = None,
    *,
    out: Location | None = None,
    config: Location | None = None,
    eval_env: Any = None,
    callback: Callback | Sequence[Callback] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains an agent. The same call on the same `out` resumes, and a larger `steps` or `minutes` extends the run.

    With neither, it trains until it stops improving. It raises `fractile.LimitsNotMet` if no policy met `limits`.

    It can be called many times in one process, in a notebook or in a thread, but not in JAX's 64-bit mode. In the main
    thread and with `out`, Ctrl-C saves the run and then raises `KeyboardInterrupt`. An exception from the environment
    keeps its type and traceback. From a worker process it comes as a `RuntimeError` that quotes them.

    Args:
        env: A Gymnasium id, an environment, a vector environment, a pure JAX environment, or a class or function
            that makes one. With an id, a class or a function, several copies run at once, which is faster. It may be
            left out with `dataset`, or where `config` or the run in `out` names it.
        agent: A name from `fractile agents`, or a `fractile.Agent` with parts of your own.
        out: The run folder. Without it the run is not stored.
        config: A TOML file of settings. Keywords override it.
        eval_env: Where to evaluate, in any form that `env` takes. It does not get `env_kwargs`. Without it, an
            environment given as an object is evaluated only at the end.
        callback: Called as `callback(metrics, policy)` at each row of the log, or a list of such. Returning True
            stops the run, and any other value does not.
        progress: Whether to show progress on standard error.
        **settings: `steps`, `minutes`, `seed`, or any other of `fractile train --help`. A recipe gives the rest.
            `None` counts as not given. `init_from` may also be a `Policy` or a rule.
    """
    callbacks = checked_callbacks(callback)
    request = Request.of(env, agent, settings, config, out, eval_env)
    shown = ProgressBar() if progress else Progress()
    run = train_as_requested(request, callbacks, shown)
    for line in summary_lines(run):
        shown.note(line)
    return run


def summary_lines(run: Run) -> list[str]:
    return [*filter(None, [record_of(run.policy).check_text()]), *calibration_lines(run)]


def calibration_lines(run: Run) -> list[str]:
    checks = {name: policy.calibration for name, policy in run.policies.items()}
    return [f"The {name} learner: " * (len(checks) > 1) + str(check) for name, check in checks.items() if check]


def train_as_requested(request: Request, callbacks: Sequence[Callback], progress: Progress) -> Run:
    with contextlib.ExitStack() as stack:
        stack.callback(progress.close)
        trainer = launch(request, progress, stack)
        trainer.train(callbacks, progress)
    return ended_run(trainer, request, progress)


def ended_run(trainer: Trainer, request: Request, progress: Progress) -> Run:
    if trainer.finished and not trainer.pacing.length.latest and still_improving(trainer.rows):
        progress.note("The return was still rising when the run ended. More steps or minutes should do better.")
    if any("train/return" in row or "eval/return" in row for row in trainer.rows):
        warn_of_absent_keys(
            request.given.get("info_keys", ()), {name.partition("/")[2] for row in trainer.rows for name in row}
        )
    if any("eval/cut_short" in row and "eval/reward_per_step" not in row for row in trainer.rows[-1:]):
        warn(f"{trainer.rows[-1]['eval/cut_short']:.0f} episodes of the last evaluation were cut short.")
    policies = {name: trainer.policy(name) for name in trainer.settings.learners}
    folder = trainer.folder.path if trainer.folder else None
    run = Run(policies, trainer.rows, trainer.settings.flat(), trainer.loop.steps, folder, trainer.why_it_ended())
    kept = f"The nearest policy is kept in {folder}." if folder else "The nearest policy is this error's `policy`."
    raise_unless_met(run.policy.limits, run.policy, kept, run)
    return run
