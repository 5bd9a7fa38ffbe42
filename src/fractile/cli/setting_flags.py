"""A flag for every setting, made from the settings' own declarations."""

import argparse
import dataclasses
from typing import Any

from fractile.config.settings.fields import default_of, typed_word
from fractile.config.settings.flat import FIELDS, PASSIVE
from fractile.config.settings.learner import LEARNER_GROUPS
from fractile.config.settings.run import RUN_GROUPS
from fractile.errors import FractileError

_METAVARS = {int: "N", float: "X", str: "TEXT", tuple: "N", dict: "NAME=VALUE"}


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    for settings in (*RUN_GROUPS, *LEARNER_GROUPS):
        group = parser.add_argument_group(settings.__doc__)
        for field in dataclasses.fields(settings):
            rule, kind = field.metadata["rule"], type(default_of(field))
            options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
            if kind is not bool:
                metavar = (
                    "|".join(rule.choices) if 0 < len(rule.choices) < 4 else "NAME" if rule.texts else _METAVARS[kind]
                )
                options = {"metavar": metavar} | ({"nargs": "+", "action": "extend"} if kind in (tuple, dict) else {})
            choices = f" One of: {', '.join(rule.choices)}." if len(rule.choices) >= 4 else ""
            group.add_argument(_flag(field.name), help=(rule.help + choices).replace("%", "%%"), **options)
            if settings in LEARNER_GROUPS:
                group.add_argument(_flag(PASSIVE + field.name), help=argparse.SUPPRESS, **options)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if name in FIELDS and value is not None}
    for name, words in given.items():
        if name == "env_kwargs":
            given[name] = named_values(words)
        elif isinstance(words, list) and not (FIELDS[name].metadata["rule"].texts and words[1:]):
            given[name] = " ".join(words)
    return given


def named_values(words: list[str]) -> dict[str, Any]:
    if isinstance(table := typed_word(" ".join(words)), dict):
        return table
    if wrong := [word for word in words if not word.partition("=")[0].isidentifier() or "=" not in word]:
        raise FractileError(f"--env-kwargs takes NAME=VALUE pairs, such as is_slippery=false, not {wrong[0]!r}.")
    return {name: typed_word(value) for name, _, value in (word.partition("=") for word in words)}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
