"""When training ends, each frozen policy plays, and a forecaster is fitted to that play."""

import contextlib
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from fractile.agents.agent import AgentState
from fractile.config.settings.flat import Settings
from fractile.config.settings.run import MIN_FORECAST_STEPS
from fractile.envs.source import Source
from fractile.errors import warn
from fractile.networks.architecture import Params
from fractile.policies.forecaster import PREFIX, Forecaster
from fractile.policies.forecasting.fitting import fitted_forecaster
from fractile.policies.forecasting.pace import Pace
from fractile.policies.forecasting.playing import play
from fractile.policies.record import PolicyRecord
from fractile.seeds import derived_seed
from fractile.system.deadline import Deadline
from fractile.training.progress import Progress
from fractile.training.storage.logs import Row, latest

_EPISODES_PER_ENV = 4  # More environments play faster, and leave more episodes unfinished.
_ENDLESS_EPISODE_STEPS = 1_000
_LEAST_STEPS_PER_ENV = 8
_MAKING_SHARE, _PLAYING_SHARE = 0.15, 0.55  # Of the time that is left. The fit has the rest.


class _Interrupted(Exception):
    pass


class _CannotFit(Exception):
    pass


def needs_forecaster(settings: Settings, step: int, arrays: Params) -> bool:
    """Whether a forecaster must be fitted. `arrays` are the stored one's, which a changed forecast_steps outdates."""
    is_fitted = arrays.get(f"{PREFIX}play.budget") == settings.run.forecast_steps
    return not is_fitted and _budget(settings, step) >= MIN_FORECAST_STEPS // len(settings.learners)


def fitted_forecasters(
    policies: Sequence[PolicyRecord],
    source: Source,
    rows: Sequence[Row],
    state: AgentState,
    deadline: Deadline,
    interrupted: Callable[[], bool],
    progress: Progress,
) -> dict[str, Forecaster]:
    """One for each learner. Each depends only on the checkpoint, so an interrupted fit can start again."""

    def pause() -> None:
        if interrupted():
            raise _Interrupted

    length = latest(rows, "train/length", math.inf)
    rewards = np.concatenate([np.asarray(replay.columns["reward"]).ravel() for replay in state.replays.values()])
    rewards = rewards[rewards != 0]  # Empty slots hold 0.
    budget = _budget(policies[0].settings, int(state.steps))
    limit = "up to " * bool(policies[0].run.minutes)
    progress.note(f"Playing {limit}{budget * len(policies):,} more steps, to fit the forecasts.")
    try:
        parts = (deadline.part(1 / left) for left in range(len(policies), 0, -1))
        return {
            policy.learner: jax.device_put(_fitted(policy, source, budget, length, rewards, Pace(pause, part)))
            for policy, part in zip(policies, parts)
        }
    except _CannotFit as reason:
        warn(f"No forecaster was fitted, since {reason} The quantiles are the agent's own head's.")
    except Exception as error:
        if not interrupted():  # Otherwise the signal may have killed a process of the environment's own.
            error.add_note("This happened after training, in the play for forecasts. forecast_steps = 0 leaves it out.")
            raise
    return {}


def _budget(settings: Settings, step: int) -> int:
    """The learners share forecast_steps, and a run that stopped early gets its part of them."""
    run, steps = settings.run, settings.run.forecast_steps
    if run.forecast_share:
        steps = min(steps, int(run.forecast_share * step))
    elif not run.sizes_itself:
        steps = steps * min(step, run.steps) // run.steps
    return steps // len(settings.learners)


def _fitted(
    policy: PolicyRecord, source: Source, budget: int, length: float, rewards: np.ndarray, pace: Pace
) -> Forecaster:
    run, gamma = policy.run, policy.learner_settings.gamma
    seed = derived_seed(run.seed, "forecast", policy.learner)
    usual = max(length, _LEAST_STEPS_PER_ENV) if length < math.inf else _ENDLESS_EPISODE_STEPS
    most_envs = source.affordable_envs(run.envs, _MAKING_SHARE * pace.deadline.left())
    num_envs = source.fixed_num_envs or int(np.clip(budget // (_EPISODES_PER_ENV * usual), 1, most_envs))
    if budget < _LEAST_STEPS_PER_ENV * num_envs:
        raise _CannotFit(f"{budget:,} steps are too few for {num_envs:,} environments. Raise forecast_steps.")
    with contextlib.closing(source.vector_env(num_envs, run)) as envs:
        view, steps = play(policy, envs, budget, seed, pace.part(_PLAYING_SHARE))
    if gamma == 1 and not steps.ended.any():
        raise _CannotFit(f"no episode ended in {budget:,} steps, and at gamma = 1 a return needs an end.")
    if not all(np.isfinite(array).all() for array in view):
        raise _CannotFit("the policy's values are not finite.")
    return fitted_forecaster(view, steps, gamma, rewards, run.forecast_steps, seed, pace)
