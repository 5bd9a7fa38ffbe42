"""A recipe, fitted to a run that is given no `steps`, or a new length."""

import math

from fractile.config.presets.layers import Layers, Values
from fractile.config.settings.run import (
    FORECAST_SHARE,
    MOST_FORECAST_STEPS,
    PERIODS,
    RunSettings,
    most_steps,
    usual_forecast_steps,
)

SLOW_STEP_SECONDS = 1e-3
_SECONDS_PER_UPDATE = 2e-3  # The time in the environment between updates, to which a slow one is paced.
_SECONDS_PER_IMAGE_UPDATE = 2e-2  # Convolutions take about ten times as long.
_MAX_SPEED_UP = 16
_PLATEAUS_IN_A_CEILING = 50
_PERIODS_IN_A_PLATEAU = {"log": 25, "eval": 2, "checkpoint": 2}
_GROWING_FORECASTS = {"forecast_steps": MOST_FORECAST_STEPS, "forecast_share": FORECAST_SHARE}
_PACED = (
    "warmup_steps",
    "plateau_steps",
    "target_period_steps",
    "epsilon_decay_steps",
    "risk_ramp_steps",
    "imitation_steps",
)


def paced(recipe: Values, given: Values, step_seconds: float, kind: str) -> Layers:
    """Slow steps leave time for more updates. Each schedule then takes as many updates as before, in fewer steps."""
    if step_seconds < SLOW_STEP_SECONDS or "steps_per_update" in given:
        return Layers()
    between_updates = _SECONDS_PER_IMAGE_UPDATE if kind == "image" else _SECONDS_PER_UPDATE
    wanted = recipe["steps_per_update"] * step_seconds / between_updates
    speed_up = min(_MAX_SPEED_UP, 2 ** max(0, round(math.log2(wanted))))
    values = {name: math.ceil(recipe[name] / speed_up) for name in _PACED if name in recipe}
    values["envs"] = max(min(recipe["envs"], 4), recipe["envs"] // speed_up, given.get("workers", 0))
    values["steps_per_update"] = recipe["steps_per_update"] / speed_up
    return Layers.of(values, f"a step takes {1e3 * step_seconds:.0f} ms")


def open_ended(values: Values, given: Values) -> Layers:
    """The ceiling, and periods that suit a run of any length."""
    plateau = values.get("plateau_steps") or values["steps"]
    found = _timed(values) if values.get("minutes") else {"steps": min(_most(values), _PLATEAUS_IN_A_CEILING * plateau)}
    periods = [name for name in PERIODS if f"{name}_period_steps" not in given]
    found |= {f"{name}_period_steps": max(1, plateau // _PERIODS_IN_A_PLATEAU[name]) for name in periods}
    reads_evaluations = bool(given.keys() & {"stop_at_return", "stop_patience"})
    growing = tuple(name for name in periods if not (name == "eval" and reads_evaluations))
    own = found | {"growing_periods": growing} | ({} if "forecast_steps" in given else _GROWING_FORECASTS)
    return Layers.of({name: own[name] for name in own if name not in given}, "the run is given no steps")


def extended(run: RunSettings, given: Values) -> Values:
    """What changes in a stored run that is given a new length, which takes the place of the old one of any kind."""
    values = vars(run).copy()
    has_usual_forecasts = run.forecast_steps == usual_forecast_steps(run.steps)
    if given.get("steps", run.steps) != run.steps:
        values |= {"minutes": 0.0, "plateau_steps": 0, "quick_compile": False}
    elif given.get("minutes") not in (None, 0, run.minutes) and "steps" not in given:
        values |= _timed(values) | {"growing_periods": run.growing_periods or PERIODS, "quick_compile": False}
        values |= _GROWING_FORECASTS if has_usual_forecasts and run.forecast_steps else {}
    changed = {name for name in given if given[name] != getattr(run, name, None)}
    growing = values["growing_periods"]
    values["growing_periods"] = tuple(name for name in growing if f"{name}_period_steps" not in changed)
    values["forecast_share"] *= "forecast_steps" not in changed
    has_env = run.env or not run.is_offline
    if run.recipe == "default" and has_usual_forecasts and has_env and not values["forecast_share"]:
        values["forecast_steps"] = usual_forecast_steps(given.get("steps", run.steps))  # It grows with the run.
    return values


def _timed(values: Values) -> Values:
    return {"steps": _most(values), "plateau_steps": 0}


def _most(values: Values) -> int:
    return most_steps(values.get("steps_per_update", 1), values.get("passive_updates", 1))
