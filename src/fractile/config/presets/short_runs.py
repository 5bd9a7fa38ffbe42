"""A recipe, fitted to a run that is shorter than the recipe's own."""

import math
from typing import Any

SHORT_RUN_STEPS = 50_000  # Under it, no steps go to a survey or to comparing the latest policy with the best.
_ENOUGH_UPDATES = 4_000  # Twice that from SHORT_RUN_STEPS on, which the outer quantiles need to settle.
_MAX_SPEED_UP = 8  # Beyond it, a run would mostly fit the same few transitions again.
_SMALLEST_REPLAY = 20_000
# As shares of the steps after warm-up. The quantiles need some time to spread once kappa has fallen.
_LONGEST_SCHEDULES = {
    "epsilon_decay_steps": 0.4,
    "imitation_steps": 0.3,
    "importance_steps": 1,
    "kappa_decay_steps": 0.8,
    "risk_ramp_steps": 0.6,
}


def shortened(recipe: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """The recipe's values that change. `overrides` holds what the user and the preset ask for."""
    values, changes = recipe | overrides, {}
    if values["steps"] >= recipe["steps"]:
        return {}
    if "steps_per_update" not in overrides:
        speed_up, enough = 1, _ENOUGH_UPDATES * (1 if values["steps"] < SHORT_RUN_STEPS else 2)
        while speed_up < _MAX_SPEED_UP and values["steps"] * speed_up / recipe["steps_per_update"] < enough:
            speed_up *= 2
        changes["steps_per_update"] = recipe["steps_per_update"] / speed_up
        changes["target_period_steps"] = recipe["target_period_steps"] // speed_up
    if recipe["replay_capacity"] > recipe["steps"] > 100_000:  # It is meant to keep every step, and no more.
        share = values["steps"] / recipe["steps"]
        changes["replay_capacity"] = max(_SMALLEST_REPLAY, math.ceil(share * recipe["replay_capacity"]))
    elif values["n_step"] > 1 and values.get("exploration", "epsilon") == "epsilon":
        # An n-step return holds the random actions within it, so their steps must have left the replay by the end.
        after_exploring = max(_SMALLEST_REPLAY, values["steps"] - in_time(values, {})["epsilon_decay_steps"])
        changes["replay_capacity"] = min(recipe["replay_capacity"], after_exploring)
    return changes


def in_time(values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Schedules start after warm-up, which may be half of a short run. They must still end when the run does."""
    learning_steps = max(0, values["steps"] - values["warmup_steps"])
    longest = {name: math.floor(share * learning_steps) for name, share in _LONGEST_SCHEDULES.items()}
    return {name: min(values.get(name, 0), length) for name, length in longest.items() if name not in given}
