"""A user's own agent: a preset, with some parts swapped."""

from collections.abc import Callable, Sequence
from typing import Any

from fractile.config.part_names import name_of
from fractile.errors import FractileError, import_users_module

# The parts of which an agent has one. The name of a built-in one is a setting.
ROLES = (
    "torso",
    "core",
    "head",
    "critic",
    "selector",
    "target",
    "exploration",
    "risk",
    "sampler",
    "target_update",
    "optimizer",
    "fraction_optimizer",
)
_NOT_BY_NAME = {
    "core": "memory",
    "critic": "critics",
    "selector": "nothing, since the action space chooses it",
    "target": "loss or munchausen",
    "sampler": "prioritized",
    "target_update": "polyak or target_period_steps",
    "fraction_optimizer": "fraction_learning_rate",
}


class Agent:
    """A preset with the user's own parts, to pass as `agent=`. Further keywords are settings.

    Args:
        preset: The agent to start from.
        torso: Called as `torso(shape, key)`. Returns an Equinox module from one observation to a feature vector.
        core: Called as `core(inputs, key)`. Returns a `fractile.parts.Core`, which gives the agent a memory.
        head: Called as `head(features, actions, key)`. Returns a `fractile.parts.Head`.
        critic: Called as `critic(features, actions, key)`. Returns an Equinox module from a vector of features and an
            encoded action to the vector that the head reads.
        selector: Called as `selector(features, actions, key)`. Returns a `fractile.parts.Selector`.
        target: Called as `target(context)`. Returns the `fractile.parts.Atoms` that each transition is fitted to.
        exploration: Called as `exploration(forward, key, elapsed_steps)`. Returns the actions to play in training.
        risk: A function from an array of levels to the levels read in their place, or a `fractile.parts.Risk`.
        sampler: A `fractile.parts.Sampler`, which chooses each batch from the replay.
        target_update: Called as `target_update(online, target, updates)`. Returns the target network's new arrays.
        loss_terms: Callables from a `fractile.parts.Context` to a dict of named `fractile.parts.Loss`. One that is an
            Equinox module has its weights trained. A class is made first, as `term(features, actions, key)`.
        optimizer: Any Optax optimiser. It replaces the optimiser, learning rate and gradient clipping settings.
        fraction_optimizer: The same for FQF's fractions.
    """

    def __init__(
        self,
        preset: str = "qrdqn",
        *,
        torso: Any = None,
        core: Any = None,
        head: Any = None,
        critic: Any = None,
        selector: Any = None,
        target: Any = None,
        exploration: Any = None,
        risk: Any = None,
        sampler: Any = None,
        target_update: Any = None,
        loss_terms: Sequence[Callable[..., Any]] = (),
        optimizer: Any = None,
        fraction_optimizer: Any = None,
        **settings: Any,
    ) -> None:
        if callable(loss_terms):
            raise FractileError(f"loss_terms takes a list, as in loss_terms=[{name_of(loss_terms)}].")
        self.preset, self.settings, self.loss_terms = preset, settings, tuple(loss_terms)
        self.torso, self.head = self._part("torso", torso), self._part("head", head)
        self.target, self.risk = self._part("target", target), self._part("risk", risk)
        self.exploration, self.sampler = self._part("exploration", exploration), self._part("sampler", sampler)
        self.core, self.target_update = self._part("core", core), self._part("target_update", target_update)
        self.critic, self.selector = self._part("critic", critic), self._part("selector", selector)
        self.optimizer = self._part("optimizer", optimizer)
        self.fraction_optimizer = self._part("fraction_optimizer", fraction_optimizer)

    def _part(self, role: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if role in _NOT_BY_NAME:
            raise FractileError(
                f"{role} takes a part of your own, not {value!r}. For a built-in one, set {_NOT_BY_NAME[role]}."
            )
        self.settings[role] = value
        return None


def own_parts(agent: Agent | None) -> dict[str, Any]:
    """The user's objects, by their roles."""
    if agent is None:
        return {}
    parts = {role: part for role in ROLES if (part := getattr(agent, role)) is not None}
    return parts | {f"loss_terms[{index}]": term for index, term in enumerate(agent.loss_terms)}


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
