"""Distributional reinforcement learning: agents that learn the whole distribution of the return."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fractile.config.agent_spec import Agent
from fractile.errors import FractileError, LimitsNotMet
from fractile.timestep import TimeStep

if TYPE_CHECKING:
    from fractile.offline.estimating import estimate
    from fractile.offline.importing import import_table
    from fractile.policies.policy import Policy
    from fractile.training.evaluation.evaluate import evaluate
    from fractile.training.limits.checking import meet_limits
    from fractile.training.online import online
    from fractile.training.storage.load import load
    from fractile.training.train import train

__all__ = [
    "Agent",
    "FractileError",
    "LimitsNotMet",
    "Policy",
    "TimeStep",
    "estimate",
    "evaluate",
    "import_table",
    "load",
    "meet_limits",
    "online",
    "train",
]

# These import JAX, which takes a second, so they load on first use.
_HOMES = {
    "Policy": "policies.policy",
    "estimate": "offline.estimating",
    "evaluate": "training.evaluation.evaluate",
    "import_table": "offline.importing",
    "load": "training.storage.load",
    "meet_limits": "training.limits.checking",
    "online": "training.online",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name == "parts":
        return import_module("fractile.parts")
    if name not in _HOMES:
        raise AttributeError(f"module 'fractile' has no attribute {name!r}")
    return getattr(import_module(f"fractile.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
