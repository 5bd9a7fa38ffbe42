"""A user's own agent: a preset, with some parts swapped."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fractile.errors import FractileError, import_users_module


class Agent:
    """A preset with the user's own parts, to pass as `agent=`. Further keywords are settings.

    Args:
        preset: The agent to start from.
        torso: Called as `torso(shape, key)`. Returns an Equinox module from one observation to a feature vector.
        head: Called as `head(features, actions, key)`. Returns a `fractile.parts.Head`.
        loss_terms: Callables from a `fractile.parts.Context` to a dict of named `fractile.parts.Loss`.
        optimizer: Any Optax optimiser. It replaces the optimiser, learning rate and gradient clipping settings.
        fraction_optimizer: The same for FQF's fractions.
    """

    def __init__(
        self,
        preset: str = "qrdqn",
        *,
        torso: Any = None,
        head: Any = None,
        loss_terms: Sequence[Callable[..., Any]] = (),
        optimizer: Any = None,
        fraction_optimizer: Any = None,
        **settings: Any,
    ) -> None:
        if callable(loss_terms):
            raise FractileError(f"loss_terms takes a list, as in loss_terms=[{_name_of(loss_terms)}].")
        self.preset = preset
        self.settings = settings
        self.loss_terms = tuple(loss_terms)
        self.fraction_optimizer = fraction_optimizer
        self.torso = self._part("torso", torso)
        self.head = self._part("head", head)
        self.optimizer = self._part("optimizer", optimizer)

    def _part(self, name: str, value: Any) -> Any:
        if isinstance(value, str):  # The name of a built-in part is a setting.
            self.settings[name] = value
            return None
        return value


def part_names(agent: Agent | None) -> dict[str, str]:
    """What a run records of the user's parts: enough to ask for them again, and never imported."""
    if agent is None:
        return {}
    parts = {"torso": agent.torso, "head": agent.head}
    parts |= {f"loss_terms[{index}]": term for index, term in enumerate(agent.loss_terms)}
    names = {role: _name_of(part) for role, part in parts.items() if part is not None}
    # An Optax optimiser has no name of its own. The arrays of its state are checked when the run resumes.
    return names | {role: "your own" for role in ("optimizer", "fraction_optimizer") if getattr(agent, role)}


def _name_of(part: Any) -> str:
    return _name_of(part.func) if isinstance(part, partial) else getattr(part, "__name__", type(part).__name__)


def named_agent(agent: Agent | str | None) -> Agent | None:
    """The agent itself, from a preset's name or from `module:name`."""
    if agent is None or isinstance(agent, Agent):
        return agent
    if not isinstance(agent, str):
        raise FractileError(f"agent must be a name or a fractile.Agent, not {type(agent).__name__}.")
    module, _, name = agent.rpartition(":")
    if not module:
        return Agent(agent)
    if not isinstance(found := getattr(import_users_module(module), name, None), Agent):
        raise FractileError(f"The module {module} has no fractile.Agent called {name}. Define one there.")
    return found
