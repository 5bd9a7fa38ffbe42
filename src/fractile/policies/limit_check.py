"""What a policy's costs were on real episodes, beside their bounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fractile.config.settings.limits import Limit, parse_limits
from fractile.errors import printable

Interval = tuple[float, float, float]  # A mean, and the ends of its 95% interval.


@dataclass(frozen=True)
class LimitCheck:
    """The check of a policy's limits. It prints as sentences.

    Attributes:
        limits: The limits, as they were given.
        costs: For each key, the mean of an episode's sum and its 95% interval, as (mean, low, high).
        mean_return: That of the same episodes.
        episodes: How many were played.
        cut_short: How many of them reached `eval_max_steps`.
        is_final: Whether they had no part in choosing the policy.
        asked_episodes: The run's `check_episodes`.
    """

    limits: tuple[str, ...]
    costs: dict[str, Interval]
    mean_return: float
    episodes: int
    cut_short: int = 0
    is_final: bool = False
    asked_episodes: int = 0

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> "LimitCheck":
        limits = parse_limits(facts["limits"])
        figures = (map(float, facts["costs"][limit.key]) for limit in limits)
        costs = {limit.key: (mean, low, high) for limit, (mean, low, high) in zip(limits, figures)}
        counts = int(facts["episodes"]), int(facts["cut_short"]), bool(facts["is_final"]), int(facts["asked_episodes"])
        return cls(tuple(map(str, limits)), costs, float(facts["mean_return"]), *counts)

    @cached_property
    def met(self) -> bool:
        """Whether each whole interval is within its limit, on whole episodes that had no part in any choice."""
        return self.is_final and not self.cut_short and not self._unmet()

    @property
    def failed(self) -> bool:
        """A check from training has neither met nor failed."""
        return self.is_final and not self.met

    @property
    def excess(self) -> float:
        """How far the means are beyond their bounds, in shares of those, added up."""
        return sum(max(0, limit.excess(self.costs[limit.key][0])) for limit in parse_limits(self.limits))

    def __str__(self) -> str:
        played = f"{self.episodes:,} {'fresh ' * self.is_final}episodes, with a mean return of {self.mean_return:.6g}"
        if self.met:
            verdict = f"The policy met its limits on {played}:"
        elif not self.is_final:
            verdict = f"The policy's limits are not checked. In training it played {played}:"
        else:
            names = " and ".join(printable(str(limit)) for limit in self._unmet() or parse_limits(self.limits))
            verdict = f"No policy was shown to meet {names}. The nearest played {played}:"
        return "\n".join([verdict, *(f"  {line}" for line in cost_lines(parse_limits(self.limits), self.costs))])

    def remedy(self, episodes_setting: str = "check_episodes") -> str:
        if self.cut_short:
            return (
                f"{self.cut_short:,} episodes were cut short, so their whole costs are unknown. Give the environment a "
                "time limit, or raise eval_max_steps."
            )
        if self.excess:
            return "The limits may be out of reach. Loosen them, or train for more steps or minutes."
        more = 10 ** math.ceil(math.log10(4 * self.episodes))  # It at least halves the interval.
        return (
            "The means are within the limits, and the episodes are too few to show it. "
            f"Raise {episodes_setting}, for example to {more}, which needs no more training."
        )

    def _unmet(self) -> list[Limit]:
        return [limit for limit in parse_limits(self.limits) if standing(limit, self.costs[limit.key]) != "within"]


def standing(limit: Limit, cost: Interval) -> str:
    excesses = [limit.excess(end) for end in cost[1:]]
    return "within" if max(excesses) <= 0 else "beyond" if min(excesses) > 0 else "undecided"


def cost_lines(limits: Sequence[Limit], costs: Mapping[str, Interval]) -> list[str]:
    words = {"within": "within", "beyond": "beyond", "undecided": "too few episodes to tell from"}
    return [
        f"{printable(limit.key)}: {mean:.4g} (95% interval {low:.4g} to {high:.4g}), "
        f"{words[standing(limit, (mean, low, high))]} the bound of {limit.bound:.6g}"
        for limit in limits
        for mean, low, high in [costs[limit.key]]
    ]
