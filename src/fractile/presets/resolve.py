"""Every setting of a run, from what the user gave, the stored run, the agent's preset and the recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fractile.errors import FractileError
from fractile.presets.agents import preset_settings
from fractile.presets.recipes import recipe_values
from fractile.presets.short_runs import in_time, shortened
from fractile.settings.flat import FIELDS, LEARNER_FIELDS, PASSIVE, Settings, cleaned, learner_values
from fractile.settings.learner import DOUBLE_LOSSES, DistributionSettings, LearnerSettings
from fractile.settings.run import usual_forecast_steps

Values = dict[str, Any]

# A passive learner follows the active one's settings, except those that belong to the active one's own parts.
_NOT_FOLLOWED = {"head", "munchausen", "representation", "representation_weight", "exploration"} | {
    field.name for field in dataclasses.fields(DistributionSettings)
}


def fresh_settings(given: Values, kind: str, fitting: Values, facts: Values | None = None) -> Settings:
    """`fitting` holds what the environment, dataset, init_from or machine demand in place of the recipe's values.

    A recipe's conditions also see `facts`, which are no settings.
    """
    recipe, facts = given.get("recipe", "default"), facts or {}
    agent = given.get("agent") or recipe_values(recipe, kind, given)["agent"]
    firm = _firm(agent, given)
    soft = recipe_values(recipe, kind, fitting | firm | facts | {"agent": agent})
    if recipe == "default":
        soft |= shortened(soft, firm)
    soft |= {"eval_episodes": 0} if facts.get("logs_alone") else {}
    values = _yielding(soft | fitting, firm) | {"agent": agent}
    if recipe == "default" and not facts.get("logs_alone"):
        values.setdefault("forecast_steps", usual_forecast_steps(values["steps"]))
    if recipe == "default" and not given.keys() & {"eval_max_steps", "stop_at_return"}:  # Those fix a score's length.
        values.setdefault("eval_share", 0.2)
    if recipe == "default" and "warmup_steps" not in given:
        values["warmup_steps"] = min(values["warmup_steps"], values["steps"] // 2)
    values |= in_time(values, given) if recipe == "default" else {}
    if values.get("passive_agent"):
        passive = _passive_values(values, given, kind, facts)
        if recipe == "default":
            passive |= in_time(values | passive, given | learner_values(given, PASSIVE))
        values |= {PASSIVE + name: value for name, value in passive.items()}
    elif unused := learner_values(given, PASSIVE):
        raise FractileError(f"{PASSIVE}{next(iter(unused))} needs a passive learner. Add one with passive_agent.")
    return Settings.from_flat(values)


def resumed_settings(given: Values, stored: Settings, folder: str) -> Settings:
    values = stored.flat()
    for name, value in given.items():
        if name == "steps" and value < values[name]:
            raise FractileError(
                f"{folder} holds a run of {values[name]:,} steps, and steps is {value:,}. A run can only be extended. "
                "Raise steps, or choose another out folder."
            )
        if name != "steps" and FIELDS[name].metadata["rule"].affects_learning and value != values.get(name):
            raise FractileError(
                f"{folder} holds a run with {name} = {values.get(name)!r}, and {name} is now {value!r}. "
                "Leave it out to resume that run, or choose another out folder."
            )
    run = stored.run
    if (
        run.recipe == "default"
        and run.forecast_steps == usual_forecast_steps(run.steps)
        and (run.env or not run.dataset)
    ):
        values["forecast_steps"] = usual_forecast_steps(given.get("steps", run.steps))  # It grows with the run.
    return Settings.from_flat(values | given)


def _passive_values(active: Values, given: Values, kind: str, facts: Values) -> Values:
    followed = {name: value for name, value in learner_values(active).items() if name not in _NOT_FOLLOWED}
    followed |= _held_fixed(given) | learner_values(given)
    firm = learner_values(_firm(active["passive_agent"], learner_values(given, PASSIVE)))
    run = {name: value for name, value in active.items() if name not in LEARNER_FIELDS}
    recipe = recipe_values(
        active.get("recipe", "default"), kind, run | followed | facts | firm | {"agent": run["passive_agent"]}
    )
    own = {name: value for name, value in recipe.items() if name in _NOT_FOLLOWED}
    return _yielding(own | followed, firm)


def _firm(agent: str, given: Mapping[str, Any]) -> Values:
    """What the preset and the user ask for. A loss that the user names brings its own target, and for qr its head."""
    loss = given.get("loss", "auto")
    implied = {} if loss == "auto" else {"double": loss in DOUBLE_LOSSES} | ({"head": "table"} if loss == "qr" else {})
    return cleaned(preset_settings(agent)) | implied | _held_fixed(given) | dict(given)


def _held_fixed(given: Mapping[str, Any]) -> Values:
    """Whoever names an end of the grid, or kappa alone, wants it to stay there."""
    grid = {"adaptive_grid": False} if "value_min" in given or "value_max" in given else {}
    return grid | ({"kappa_decay_steps": 0} if "kappa" in given and "kappa_start" not in given else {})


def _yielding(soft: Values, firm: Values) -> Values:
    """Both together, where a soft value gives way if it would cause a refusal."""
    values = dataclasses.asdict(LearnerSettings()) | soft | firm

    def give_way(**harmless: Any) -> None:
        values.update({name: value for name, value in harmless.items() if name not in firm})

    if firm.get("double") or firm.get("loss", "auto") != "auto" or values["exploration"] == "information":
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
        span = soft.get("value_max", 10) - soft.get("value_min", -10)
        give_way(value_min=values["value_max"] - span, value_max=values["value_min"] + span)
    return values
