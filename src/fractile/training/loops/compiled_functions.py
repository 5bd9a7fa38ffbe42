"""An agent's compiled functions, cached so that a later run which differs only in numbers compiles nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from fractile.agents.agent import PureAgent
from fractile.config.building.agents import build_agent
from fractile.config.building.numbers import Numbers, numbers_of, structure_of, with_numbers
from fractile.config.building.own_parts import Parts
from fractile.config.settings.flat import Settings
from fractile.errors import without_warnings
from fractile.kernels.xla_options import Options
from fractile.spaces.task import Task
from fractile.system.cached_jit import CachedJit

_KEPT = 8


class LiveNumbers:
    """The numbers that a run's compiled functions read at each call, on each device that has asked for them."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.set(settings)

    def set(self, settings: Settings | None) -> None:
        self._values = np.zeros(0, np.int32) if settings is None else numbers_of(settings)
        self._copies: dict[jax.Device | None, Numbers] = {}

    def on(self, device: jax.Device | None) -> Numbers:
        if device not in self._copies:
            self._copies[device] = jax.device_put(self._values, device)
        return self._copies[device]


@dataclass(frozen=True, eq=False)
class CompiledFunctions:
    agent: PureAgent
    options: Options
    seldom_options: Options = field(default_factory=dict)
    numbers: LiveNumbers = field(default_factory=LiveNumbers)
    rebuilt: Callable[[Numbers], PureAgent] | None = None  # Builds the agent from traced numbers.
    known: dict[Any, Any] = field(default_factory=dict)
    device: jax.Device | None = None  # None: JAX's default.
    name: str = ""  # All that the functions depend on. Empty where they hold a user's code.

    def of_run(self, settings: Settings, parts: Parts, shared: bool) -> "CompiledFunctions":
        """One run's functions. They are not `shared` if they hold a user's code, which may change between runs."""
        name = repr((structure_of(settings), self.agent.task.to_json(), self.agent.data, self.options)) * shared
        return replace(
            self,
            numbers=LiveNumbers(settings),
            rebuilt=partial(_rebuilt, settings, self.agent.task, parts),
            known=_known(name + repr(jax.config.values)) if shared else {},
            name=name,
        )

    def on(self, device: jax.Device) -> "CompiledFunctions":
        return replace(self, device=device)

    def kept(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]

    def compiled(
        self, function: Callable[..., Any], *fixed: Any, donated: int = 0, seldom: bool = False
    ) -> Callable[..., Any]:
        """Compiles `function(agent, *fixed, *arguments)`. The first `donated` arguments are overwritten."""
        rebuilt, agent, live, device = self.rebuilt, self.agent, self.numbers, self.device

        def program(numbers: Numbers, *arguments: Any) -> Any:
            return function(rebuilt(numbers) if rebuilt else agent, *fixed, *arguments)

        program.__name__ = function.__name__
        plain = [own if isinstance(own, int | str) else type(own) for own in fixed]  # The settings tell the others.
        jit = partial(
            CachedJit,
            program,
            self.name and repr((self.name, function.__module__, function.__qualname__, plain)),
            device,
            donate_argnums=range(1, 1 + donated),
            compiler_options=self.seldom_options if seldom else self.options,
        )
        compiled = self.kept((function, device, *fixed), jit)
        return lambda *arguments: compiled(live.on(device), *arguments)


@lru_cache(_KEPT)
def _known(key: str) -> dict[Any, Any]:
    return {}


def _rebuilt(settings: Settings, task: Task, parts: Parts, numbers: Numbers) -> PureAgent:
    with without_warnings():  # The first build has already warned.
        return build_agent(settings, task, parts, with_numbers(settings, numbers))
