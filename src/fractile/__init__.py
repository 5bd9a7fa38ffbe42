"""Distributional reinforcement learning: agents that learn the whole distribution of the return."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fractile.agent_spec import Agent
from fractile.errors import FractileError
from fractile.timestep import TimeStep

if TYPE_CHECKING:
    from fractile.estimating import estimate
    from fractile.evaluating import evaluate
    from fractile.importing import import_table
    from fractile.loading import load
    from fractile.policies.policy import Policy
    from fractile.training import train

__all__ = ["Agent", "FractileError", "Policy", "TimeStep", "estimate", "evaluate", "import_table", "load", "train"]

# These import JAX, which takes a second, so they load on first use.
_HOMES = {"Policy": "policies.policy", "evaluate": "evaluating", "load": "loading", "train": "training"}
_HOMES |= {"estimate": "estimating", "import_table": "importing"}


def __getattr__(name: str) -> Any:
    if name == "parts":
        return import_module("fractile.parts")
    if name not in _HOMES:
        raise AttributeError(f"module 'fractile' has no attribute {name!r}")
    return getattr(import_module(f"fractile.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
