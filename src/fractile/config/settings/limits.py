"""Limits on the mean of an episode's cost, as users write them: outage<=0.05."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fractile.config.settings.fields import Rule, checked_number
from fractile.errors import FractileError

MAX_LIMITS = 16
_FORM = re.compile(r"([^<>=≤≥]+?)\s*(<=?|>=?|≤|≥)\s*([^<>=≤≥]+?)\s*(%?)")


class Limit(NamedTuple):
    key: str
    bound: float
    sign: int = 1  # -1 for a lower bound. A cost times its sign is better when it is less.

    def __str__(self) -> str:
        return f"{self.key}{'<=' if self.sign > 0 else '>='}{self.bound:.12g}"

    def excess(self, value: float) -> float:
        """How far a value is beyond the bound, as a share of it. Negative within the limit."""
        return self.sign * (value - self.bound) / abs(self.bound)


def parse_limits(texts: Sequence[str]) -> tuple[Limit, ...]:
    for text, following in pairwise(texts):
        if following[:1].isdigit() and not _FORM.fullmatch(following):
            raise FractileError(f"The limit {text},{following} has a comma. Write a decimal point, as in outage<=0.05.")
    limits = tuple(map(_parsed, texts))
    keys = [limit.key for limit in limits]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise FractileError(f"limits has {repeated[0]} twice. Keep one, or give the other a key of its own in info.")
    if len(limits) > MAX_LIMITS:
        raise FractileError(f"There are {len(limits)} limits, and a run can have {MAX_LIMITS}.")
    return limits


def _parsed(text: str) -> Limit:
    if not (found := _FORM.fullmatch(text.strip())):
        raise FractileError(
            f"A limit is a key of info, <= or >=, and a number, as in outage<=0.05, and not {text!r}. In a shell, put "
            "it in quotes."
        )
    key, relation, number, percent = found.groups()
    bound = checked_number(f"The bound on {key}", number, float, Rule("", -1e30, 1e30)) / (100 if percent else 1)
    if not bound:
        raise FractileError(
            f"No number of episodes can show that {key} is never beyond 0. Give the mean that you can accept, as in "
            f"{key}<=0.001."
        )
    return Limit(key, bound, 1 if relation[0] in "<≤" else -1)
