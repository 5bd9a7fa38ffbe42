"""Recipes: the settings that nobody gave. The rules are data, in `default.toml` and `published.toml`."""

import json
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from fractile.config.presets.layers import Layers
from fractile.config.settings.fields import default_of
from fractile.config.settings.flat import FIELDS, Settings, cleaned
from fractile.config.settings.run import CHANNELS_FIRST
from fractile.networks.encoder import channel_axis
from fractile.spaces.task import Task

_FACTS = ["factored", "categorical_actions", "large_table", "compiled", "open_ended"]
_FACTS += ["continuing", "sparse_rewards", "noisy_rewards", "reverting_rewards", "long_episodes"]
_DEFAULTS: dict[str, Any] = (
    {name: default_of(field) for name, field in FIELDS.items()}
    | dict.fromkeys(_FACTS, False)
    | {"game": "", "start": "none"}
)
_LARGE_IMAGE_SIDE = 36
_REASONS = {
    "image": f"the observation has an image of {_LARGE_IMAGE_SIDE} pixels a side or more",
    "grid": f"the observation has an image of under {_LARGE_IMAGE_SIDE} pixels a side",
    "vector": "the observation has numbers and no image",
    "discrete": "the observation has only categories and flags",
}


def kind_of(task: Task, channels: str) -> str:
    """The kind of observation, by which a recipe chooses the network."""
    leaves = [leaf for index, leaf in enumerate(task.observations.named) if index != task.observations.mask_leaf]
    if images := [leaf for leaf in leaves if channel_axis(leaf, CHANNELS_FIRST[channels]) is not None]:
        return "image" if any(sorted(leaf.shape)[-2] >= _LARGE_IMAGE_SIDE for leaf in images) else "grid"
    return "vector" if any(leaf.kind == "number" for leaf in leaves) else "discrete"


def recipe_layers(recipe: str, kind: str, chosen: Mapping[str, Any]) -> Layers:
    """Applies each rule whose `when` holds, in order. A condition sees what is `chosen`, over the earlier rules."""
    found = Layers()
    for rule in _rules(recipe) + _rules("starts"):
        facts = _DEFAULTS | found.values | dict(chosen)
        facts |= {"kind": kind, "risk": facts["risk"] != "mean"}
        facts |= {"dataset": bool(facts["dataset"]) and not facts["live"]}
        facts |= {"imitates": facts["live"] or facts["start"] == "rule"}
        facts |= {"episode_risk": facts["episode_risk"] != "none", "critics": bool(facts["critics"])}
        facts |= {"limits": bool(facts["limits"])}
        conditions = rule.get("when", {})
        if all(facts[name] in (own if isinstance(own, list) else [own]) for name, own in conditions.items()):
            where = " and ".join(f"{name} = {json.dumps(facts[name])}" for name in conditions)
            values = {name: value for name, value in rule.items() if name != "when"}
            found |= Layers.of(values, where and f"the recipe, where {where}")
    steps = (_DEFAULTS | found.values | dict(chosen))["steps"]
    return Layers(cleaned({name: _in_steps(value, steps) for name, value in found.values.items()}), found.reasons)


def recipe_note(kind: str, settings: Settings, given: Mapping[str, Any], facts: Mapping[str, Any]) -> str:
    """Which recipe a new run took, and why."""
    run = settings.run
    note = f"It takes the {run.recipe} recipe for {kind} tasks, since {_REASONS[kind]}."
    if run.recipe != "default" or "steps_per_update" in given or run.held_out:
        return note
    usual = recipe_layers(run.recipe, kind, settings.flat() | dict(facts)).values
    if (speed_up := usual["steps_per_update"] / run.steps_per_update) > 1:
        is_short = "steps" in given
        cause = f"The usual length here is {usual['steps']:,} steps" if is_short else "The environment is slow"
        note += f" {cause}, so this run updates {speed_up:g} times as often."
    return note


def _in_steps(value: Any, steps: int) -> Any:
    """A length may be a share of the run, such as "10%"."""
    is_share = isinstance(value, str) and value.endswith("%")
    return max(1, round(steps * float(value[:-1]) / 100)) if is_share else value


@cache
def _rules(recipe: str) -> list[dict[str, Any]]:
    return tomllib.loads(files(__package__).joinpath(f"{recipe}.toml").read_text("utf-8"))["rule"]
