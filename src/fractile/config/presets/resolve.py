"""Every setting of a run, from what the user gave, the stored run, the agent's preset and the recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fractile.config.presets.agents import preset_settings
from fractile.config.presets.layers import Layers, Values
from fractile.config.presets.open_ended import extended, open_ended, paced
from fractile.config.presets.recipes import recipe_layers
from fractile.config.presets.short_runs import SHORT_RUN_STEPS, in_time, shortened
from fractile.config.settings.flat import FIELDS, LEARNER_FIELDS, PASSIVE, Settings, cleaned, learner_values
from fractile.config.settings.learner import DOUBLE_LOSSES, DistributionSettings, LearnerSettings
from fractile.config.settings.run import usual_forecast_steps
from fractile.errors import FractileError

# A passive learner follows the active one's settings, except those that belong to the active one's own parts.
_NOT_FOLLOWED = {"head", "munchausen", "representation", "representation_weight", "exploration"} | {
    field.name for field in dataclasses.fields(DistributionSettings)
}
_COSTLY_PERIODS, _LEAST_PERIOD = ("eval_period_steps", "checkpoint_period_steps"), 500


@dataclasses.dataclass(frozen=True)
class Resolved:
    settings: Settings
    reasons: dict[str, str]  # Why each differs from the plain recipe, where it does.

    def amended(self, layers: Layers, given: Values) -> "Resolved":
        """With values that follow from the built agent or from a dataset's content. No recipe's rule reads those."""
        if self.settings.run.passive_agent:
            layers |= layers.only(LEARNER_FIELDS).prefixed(PASSIVE)
        names = [name for name in layers.values if not {name, name.removeprefix(PASSIVE)} & given.keys()]
        found = Layers(flat := self.settings.flat(), dict.fromkeys(flat, "") | self.reasons) | layers.only(names)
        return Resolved(Settings.from_flat(found.values), found.reasons)


def fresh_settings(given: Values, kind: str, demanded: Layers, facts: Values | None = None) -> Resolved:
    """From the lowest layer: the recipe, what the environment or a dataset `demanded`, the preset, and the user.

    A recipe's conditions also see `facts`, which are no settings.
    """
    recipe, is_open = given.get("recipe", "default"), is_open_ended(demanded.values | given)
    facts = {"open_ended": is_open, **(facts or {})}
    agent = given.get("agent") or recipe_layers(recipe, kind, given).values["agent"]
    overrides = _overrides(agent, given)
    defaults = recipe_layers(recipe, kind, demanded.values | overrides.values | facts | {"agent": agent})
    if recipe == "default":
        defaults |= Layers.of(shortened(defaults.values, overrides.values), "the run is shorter than the recipe's")
    if is_open:
        defaults |= paced(defaults.values, given, facts.get("step_seconds", 0), kind)
    elif recipe == "default":
        defaults |= Layers.of({"plateau_steps": 0}, "the run's steps are fixed")
    if facts.get("logs_alone"):
        defaults |= Layers.of({"eval_episodes": 0}, "there is no environment")
    found = _yielding(defaults | demanded, overrides)
    if is_open:
        found |= open_ended(found.values, given)
    if recipe == "default":
        found |= _by_length(found.values, given, facts)
    if found.values.get("passive_agent"):
        passive = _passive_layers(found.values, given, kind, facts)
        if recipe == "default":
            passive |= _in_time(found.values | passive.values, given | learner_values(given, PASSIVE))
        found |= passive.prefixed(PASSIVE)
    elif unused := learner_values(given, PASSIVE):
        raise FractileError(f"{PASSIVE}{next(iter(unused))} needs a passive learner. Add one with passive_agent.")
    return Resolved(Settings.from_flat(found.values | {"agent": agent}), found.reasons)


def is_open_ended(given: Values) -> bool:
    """Whether the scores or the clock decide a new run's length. A fork needs the steps after it."""
    is_fixed = any(map(given.get, ("steps", "fork_step"))) or (given.get("dataset") and not given.get("live"))
    return given.get("recipe", "default") == "default" and not is_fixed


def resumed_settings(given: Values, stored: Settings, folder: str, step: int = 0) -> Settings:
    """`step` is how far the run has come."""
    values, run = stored.flat(), stored.run
    least_steps = min(step, run.steps) if run.sizes_itself else run.steps
    for name, value in given.items():
        if name == "steps" and value < least_steps:
            raise FractileError(
                f"{folder} holds a run of {least_steps:,} steps, and steps is {value:,}. A run can only be extended. "
                "Raise steps, or choose another out folder."
            )
        if name != "steps" and FIELDS[name].metadata["rule"].affects_learning and value != values.get(name):
            raise FractileError(
                f"{folder} holds a run with {name} = {values.get(name)!r}, and {name} is now {value!r}. "
                "Leave it out to resume that run, or choose another out folder."
            )
    return Settings.from_flat(values | extended(run, given) | given)


def _by_length(values: Values, given: Values, facts: Values) -> Layers:
    """What the default recipe derives from the run's length."""
    found = Layers()
    if "keep_best" not in given:  # A tandem is there to show how its learners end.
        found |= Layers.of({"keep_best": values["steps"] >= SHORT_RUN_STEPS and not values.get("passive_agent")})
    if not facts.get("logs_alone") and "forecast_steps" not in values:
        found |= Layers.of({"forecast_steps": usual_forecast_steps(values["steps"])})
    # The first two fix an evaluation's length.
    if not given.keys() & {"eval_max_steps", "stop_at_return", "eval_share"}:
        found |= Layers.of({"eval_share": 0.2})
    if not is_open_ended(given):
        short = [name for name in _COSTLY_PERIODS if name not in given and 0 < values.get(name, 0) < _LEAST_PERIOD]
        found |= Layers.of(dict.fromkeys(short, _LEAST_PERIOD), "more would take longer than the training")
    if "warmup_steps" not in given:
        warmup = {"warmup_steps": min(values["warmup_steps"], values["steps"] // 2)}
        found |= Layers.of(warmup, "warm-up takes at most half of the run")
    return found | _in_time(values | found.values, given)


def _in_time(values: Values, given: Values) -> Layers:
    return Layers.of(in_time(values, given), "the schedule must end with the run")


def _passive_layers(active: Values, given: Values, kind: str, facts: Values) -> Layers:
    followed = {name: value for name, value in learner_values(active).items() if name not in _NOT_FOLLOWED}
    followed |= _held_fixed(given) | learner_values(given)
    overrides = _overrides(active["passive_agent"], learner_values(given, PASSIVE)).only(LEARNER_FIELDS)
    run = {name: value for name, value in active.items() if name not in LEARNER_FIELDS}
    if is_open_ended(given):  # Shares are of the recipe's own length, and not of the ceiling.
        del run["steps"]
    chosen = run | followed | facts | overrides.values | {"agent": run["passive_agent"]}
    own = recipe_layers(active.get("recipe", "default"), kind, chosen).only(_NOT_FOLLOWED)
    return _yielding(own | Layers.of(followed, "as the active learner has it"), overrides)


def _overrides(agent: str, given: Mapping[str, Any]) -> Layers:
    """What the preset and the user ask for. A loss that the user names brings its own target, and for qr its head."""
    loss = given.get("loss", "auto")
    implied = {} if loss == "auto" else {"double": loss in DOUBLE_LOSSES} | ({"head": "table"} if loss == "qr" else {})
    preset = Layers.of(cleaned(preset_settings(agent)), f"the preset {agent}")
    return preset | Layers.of(implied | _held_fixed(given), "it follows from what you gave") | Layers.of(given, "given")


def _held_fixed(given: Mapping[str, Any]) -> Values:
    """Setting an end of the grid, kappa alone or the rate's decay turns off what would otherwise move it."""
    held: Values = {"adaptive_grid": False} if "value_min" in given or "value_max" in given else {}
    held |= {"settle_share": 0.0} if "learning_rate_decay_steps" in given else {}
    return held | ({"kappa_decay_steps": 0} if "kappa" in given and "kappa_start" not in given else {})


def _yielding(defaults: Layers, overrides: Layers) -> Layers:
    """Merges the two. A default that conflicts with an override is switched off."""
    found = Layers.of(dataclasses.asdict(LearnerSettings())) | defaults | overrides
    values, fixed = dict(found.values), overrides.values

    def give_way(**harmless: Any) -> None:
        values.update({name: value for name, value in harmless.items() if name not in fixed})

    if fixed.get("double") or fixed.get("loss", "auto") != "auto" or values["exploration"] == "information":
        give_way(munchausen=False)
    if values["munchausen"]:
        give_way(double=False, loss="auto")
    if values["double"] != (values["loss"] in DOUBLE_LOSSES) or (values["loss"] == "qr" and values["head"] != "table"):
        give_way(loss="auto")
    if values["head"] == "scalar" or values["exploration"] == "information":
        give_way(risk="mean")
    if values["head"] == "scalar" or values["munchausen"] or values["exploration"] == "information":
        give_way(episode_risk="none")
    if values["value_min"] >= values["value_max"]:
        span = defaults.values.get("value_max", 10) - defaults.values.get("value_min", -10)
        give_way(value_min=values["value_max"] - span, value_max=values["value_min"] + span)
    return found | Layers.of(values, "the recipe's value would not go with your settings")
