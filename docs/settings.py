"""Rewrites the tables of settings.md from the settings' own declarations."""

import dataclasses
import re
import tomllib
from pathlib import Path

from fractile.config.settings.fields import default_of
from fractile.config.settings.learner import LEARNER_GROUPS
from fractile.config.settings.run import RUN_GROUPS
from fractile.training.launch import dry_run
from fractile.training.request import Request

PAGE = Path(__file__).parent / "reference" / "settings.md"
MARKER = "<!-- settings.py writes the rest of this page. -->\n"


def values(field):
    rule, kind = field.metadata["rule"], type(default_of(field))
    if rule.texts:
        return "a list of texts"
    if kind in (bool, str, dict):
        return ", ".join(rule.choices) or {bool: "true, false", str: "text", dict: "a table"}[kind]
    low, high = (f"{limit:,.0f}" if 100 < abs(limit) < 1e12 else f"{limit:g}" for limit in (rule.low, rule.high))
    return f"{'a list, each ' if kind is tuple else ''}{'above ' if rule.positive else ''}{low} to {high}"


def shown(value):
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:,.10g}" if isinstance(value, int | float) else value or ""


def page():
    lines, defaults = [], tomllib.loads(dry_run(Request.of("CartPole-v1", None, {})))
    for group in (*RUN_GROUPS, *LEARNER_GROUPS):
        lines += ["", f"## {group.__doc__}", "", "| Setting | On CartPole | Values | Meaning |", "|---|---|---|---|"]
        for field in dataclasses.fields(group):
            meaning = re.sub(r"\b[a-z]+_[a-z_/]+", r"`\g<0>`", field.metadata["rule"].help)
            lines.append(f"| `{field.name}` | {shown(defaults[field.name])} | {values(field)} | {meaning} |")
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
