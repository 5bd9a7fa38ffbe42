"""MinAtar, through pgx's port to JAX."""

from typing import Any

import gymnasium
import numpy as np
from jax import Array

from fractile.errors import FractileError, import_extra, suggestion
from fractile.timestep import TimeStep

_MODULES_AND_CHANNELS = {
    "Asterix": ("asterix", 4),
    "Breakout": ("breakout", 4),
    "Freeway": ("freeway", 7),
    "Seaquest": ("seaquest", 10),
    "SpaceInvaders": ("space_invaders", 6),
}
_GAMES = {f"MinAtar/{game}-v{version}": (game, version) for game in _MODULES_AND_CHANNELS for version in (0, 1)}


class MinAtar:
    """A pure JAX environment. Version 0 has all six actions, and version 1 the game's own set."""

    def __init__(self, env_id: str, sticky_actions: float = 0.1) -> None:
        if env_id not in _GAMES:
            raise FractileError(f"There is no MinAtar game {env_id}. {suggestion(env_id, _GAMES)}")
        game, version = _GAMES[env_id]
        module, channels = _MODULES_AND_CHANNELS[game]
        make = getattr(import_extra(f"pgx.minatar.{module}", "minatar", env_id), f"MinAtar{game}")
        self._game = make(use_minimal_action_set=version == 1, sticky_action_prob=sticky_actions)
        self.observation_space = gymnasium.spaces.Box(0, 1, (10, 10, channels), np.bool_)  # type: ignore[arg-type]
        self.action_space: Any = gymnasium.spaces.Discrete(len(self._game.minimal_action_set) if version else 6)

    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        state = self._game.init(key)
        return state, TimeStep(state.observation)

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, TimeStep]:
        state = self._game.step(state, action, key)
        return state, TimeStep(state.observation, state.rewards[0], state.terminated)
