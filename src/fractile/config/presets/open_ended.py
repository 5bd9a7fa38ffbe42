"""A recipe, fitted to a run that is given no `steps`."""

import math

from fractile.config.presets.layers import Layers, Values
from fractile.config.settings.fields import MAX_STEPS
from fractile.config.settings.run import FORECAST_SHARE, MOST_FORECAST_STEPS

SLOW_STEP_SECONDS = 1e-3
_SECONDS_PER_UPDATE = 2e-3  # The time in the environment between updates, to which a slow one is paced.
_MAX_SPEED_UP = 16
_PLATEAUS_IN_A_CEILING = 50
_PERIODS_IN_A_PLATEAU = {"log": 25, "eval": 2, "checkpoint": 2}
_PACED = ("warmup_steps", "plateau_steps", "target_period_steps", "epsilon_decay_steps", "risk_ramp_steps")


def paced(recipe: Values, given: Values, step_seconds: float) -> Layers:
    """Slow steps leave time for more updates. Each schedule then takes as many updates as before, in fewer steps."""
    if step_seconds < SLOW_STEP_SECONDS or "steps_per_update" in given:
        return Layers()
    wanted = recipe["steps_per_update"] * step_seconds / _SECONDS_PER_UPDATE
    speed_up = min(_MAX_SPEED_UP, 2 ** max(0, round(math.log2(wanted))))
    values = {name: math.ceil(recipe[name] / speed_up) for name in _PACED if name in recipe}
    values["envs"] = max(min(recipe["envs"], 4), recipe["envs"] // speed_up, given.get("workers", 0))
    values["steps_per_update"] = recipe["steps_per_update"] / speed_up
    return Layers.of(values, f"a step takes {1e3 * step_seconds:.0f} ms")


def open_ended(values: Values, given: Values) -> Layers:
    """The ceiling, and periods that suit a run of any length."""
    plateau = values.get("plateau_steps") or values["steps"]
    found = {"steps": MAX_STEPS, "plateau_steps": 0} if values.get("minutes") else {}
    found = found or {"steps": min(MAX_STEPS, _PLATEAUS_IN_A_CEILING * plateau)}
    periods = {name: count for name, count in _PERIODS_IN_A_PLATEAU.items() if f"{name}_period_steps" not in given}
    found |= {f"{name}_period_steps": max(1, plateau // count) for name, count in periods.items()}
    reads_evaluations = bool(given.keys() & {"stop_at_return", "stop_patience"})
    growing = tuple(name for name in periods if not (name == "eval" and reads_evaluations))
    forecasts = {"forecast_steps": MOST_FORECAST_STEPS, "forecast_share": FORECAST_SHARE}
    own = found | {"growing_periods": growing} | ({} if "forecast_steps" in given else forecasts)
    return Layers.of({name: own[name] for name in own if name not in given}, "the run is given no steps")
