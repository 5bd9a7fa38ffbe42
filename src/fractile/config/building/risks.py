"""From a name, a function or an object to a risk measure, and whether a network can follow it."""

from collections.abc import Callable
from typing import Any

from fractile.agents.own_parts import OwnRisk
from fractile.config.part_names import name_of
from fractile.config.settings.risk import parse_risk
from fractile.errors import FractileError, warn
from fractile.maths.risk import MEAN, Cpw, Cvar, Norm, Pow, Risk, Tabulated, Wang
from fractile.networks.heads import Head, QuantileHead
from fractile.networks.network import Network

NARROWING_KAPPA = 0.1  # From here on, the learned spread is visibly too narrow.
_FAMILIES: dict[str, Callable[[float], Risk]] = {"cvar": Cvar, "wang": Wang, "cpw": Cpw, "pow": Pow, "norm": Norm}


def risk_from(given: Any) -> Risk:
    if isinstance(given, type):
        raise FractileError(f"risk takes an object, not a class. Make one, as in risk={name_of(given)}().")
    if isinstance(given, Risk):
        return OwnRisk(given, name_of(given))
    if callable(given):
        return Tabulated(given, name_of(given))
    name, eta = parse_risk(given)
    return _FAMILIES[name](eta) if name in _FAMILIES else MEAN


def build_risk(given: Any, network: Network) -> Risk:
    if (risk := risk_from(given)) == MEAN:
        return risk
    if not network.head.offers_distribution:
        raise FractileError(
            f"The risk measure {risk} needs a distribution, and the scalar head learns only the mean. "
            "Use a distributional agent, such as qrdqn."
        )
    if network.stock is not None:
        raise FractileError(f"This agent maximises its episode_risk, so it cannot follow the risk measure {risk} too.")
    if network.ensemble is not None:
        raise FractileError(
            f"Information-directed exploration acts on an ensemble of means, so it cannot follow the risk measure "
            f"{risk}. Use the risk measure mean, or an agent that explores by epsilon."
        )
    return risk


def kappa_of(head: Head, elapsed_steps: int | None = None) -> float:
    """By default its final value. It is 0 for a head that has none."""
    if not isinstance(head, QuantileHead):
        return 0.0
    return head.kappa.end if elapsed_steps is None else float(head.kappa(elapsed_steps))


def warn_if_spread_is_understated(risk: Risk, kappa: float) -> None:
    if risk != MEAN and kappa >= NARROWING_KAPPA:
        warn(
            f"kappa = {kappa:.2g} understates the spread of returns that differ by less than that, "
            f"so {risk} will see too little risk. Train with kappa = 0 when risk matters."
        )
