"""The names of risk measures. Their formulas are in `maths.risk`."""

from typing import NamedTuple

from fractile.config.settings.fields import Rule, checked_number
from fractile.errors import FractileError, suggestion

# CPW's curve stops increasing below 0.28.
_LIMITS = {"cvar": (1e-4, 1), "wang": (-5, 5), "cpw": (0.3, 5), "pow": (-20, 20), "norm": (1, 12)}
_EXAMPLES = {"cvar": 0.25, "wang": -0.75, "cpw": 0.71, "pow": -2, "norm": 3}


class RiskSpec(NamedTuple):
    name: str = "mean"
    eta: float = 0.0

    def __str__(self) -> str:
        return self.name if self.name == "mean" else f"{self.name}:{self.eta:.12g}"


def parse_risk(spec: object) -> RiskSpec:
    name, _, level = (word.strip() for word in str(spec).lower().partition(":"))
    if name == "mean" and not level:
        return RiskSpec()
    if name not in _LIMITS:
        names = ["mean", *(f"{known}:{eta}" for known, eta in _EXAMPLES.items())]
        raise FractileError(f"Unknown risk measure {spec!r}. {suggestion(str(spec), names)}")
    try:
        eta = float(level)
    except ValueError:
        raise FractileError(f"The risk measure {spec!r} needs a number, as in {name}:{_EXAMPLES[name]}.") from None
    low, high = _LIMITS[name]
    if name == "cvar" and 1 < eta <= 100:
        raise FractileError(f"The level of cvar is a share, at most 1. For the worst {eta:g}%, use cvar:{eta / 100:g}.")
    if not low <= eta <= high or (name == "norm" and not eta.is_integer()):
        kind = "a whole number" if name == "norm" else "a number"
        raise FractileError(f"{name} takes {kind} from {low} to {high}, as in {name}:{_EXAMPLES[name]}, not {level}.")
    return RiskSpec(name, eta)


class EpisodeRisk(NamedTuple):
    name: str = "none"
    level: float = 0.0  # The share of episodes for cvar, and the goal for reach.

    def __str__(self) -> str:
        return self.name if self.name == "none" else f"{self.name}:{self.level:.12g}"


def parse_episode_risk(spec: object) -> EpisodeRisk:
    name, _, level = (word.strip() for word in str(spec).lower().partition(":"))
    if name == "none" and not level:
        return EpisodeRisk()
    if name == "cvar":
        return EpisodeRisk(*parse_risk(spec))
    if name != "reach":
        raise FractileError(f"Unknown episode_risk {spec!r}. Choose from: none, cvar:0.25, reach:10.")
    return EpisodeRisk(name, checked_number("The goal of reach", level, float, Rule("", -1e30, 1e30)))
