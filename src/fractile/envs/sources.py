"""Whatever the user gave as an environment, as something that opens vector environments."""

import inspect
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import gymnasium

from fractile.config.settings.run import RunSettings
from fractile.envs.atari import AtariEnvs, atari_game
from fractile.envs.gym_ids import check_takes, gym_factory
from fractile.envs.host_source import HostSource
from fractile.envs.jax_envs import JaxEnvs, JaxVectorEnv
from fractile.envs.minatar import MinAtar
from fractile.envs.source import Source, Spaces
from fractile.envs.vector_env import VectorEnv
from fractile.envs.wrappers import wrapping
from fractile.errors import FractileError
from fractile.spaces.observations import without_keys
from fractile.spaces.task import Task


class AtariSource(Source):
    game = "atari"

    def __init__(self, env_id: str) -> None:
        self._game = atari_game(env_id)

    def spaces(self, settings: RunSettings) -> Spaces:
        vector_env = AtariEnvs(self._game, 1, settings)
        vector_env.close()
        return without_keys(vector_env.frame_space, settings.ignore_obs), vector_env.env.single_action_space

    def task(self, settings: RunSettings) -> Task:
        return Task.of(*self.spaces(settings))

    def vector_env(self, num_envs: int, settings: RunSettings) -> VectorEnv:
        return AtariEnvs(self._game, num_envs, settings)


class JaxSource(Source):
    """`make` gives the environment for a chance of sticky actions."""

    max_eval_envs = 100
    survey_envs = RunSettings().eval_episodes  # So that one compilation serves both.

    def __init__(self, make: Callable[[float], Any], game: str = "") -> None:
        self.game, self._make = game, make
        self._envs = cache(lambda sticky_actions, *reading: JaxEnvs(make(sticky_actions), *reading))

    def envs(self, settings: RunSettings) -> JaxEnvs:
        return self._envs(settings.sticky_actions, settings.ignore_obs, settings.cost_keys)

    def spaces(self, settings: RunSettings) -> Spaces:
        env = self._make(settings.sticky_actions)
        return without_keys(env.observation_space, settings.ignore_obs), env.action_space

    def task(self, settings: RunSettings) -> Task:
        return self.envs(settings).task

    def vector_env(self, num_envs: int, settings: RunSettings) -> VectorEnv:
        return JaxVectorEnv(self.envs(settings), num_envs)


def open_source(env: Any, kwargs: dict[str, Any], wrappers: Sequence[str] = (), copies: bool = True) -> Source:
    """`env` is an id, an environment of any kind, or a function that makes one from `kwargs`.

    Without `copies`, the caller needs no second one in this process, and none is tried if that can be avoided.
    """
    if isinstance(env, str) and not env.lower().startswith(("ale/", "minatar/")):
        return _made_by(wrapping(gym_factory(env, kwargs), wrappers), copies)
    if wrappers:
        raise FractileError(
            "wrappers go round an environment that is given by a Gymnasium id, and not round an object, a function, or "
            "an Atari or MinAtar game. Drop them, or wrap the environment in a function of your own."
        )
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
        check_takes(env, kwargs, getattr(env, "__name__", "the function"))
        return _made_by(lambda: env(**kwargs), copies or not isinstance(env, type))
    if kwargs:
        raise FractileError(
            "env_kwargs goes to the constructor of a Gymnasium id or to a function, and this environment takes none. "
            "Atari and MinAtar have settings of their own, such as sticky_actions."
        )
    if not isinstance(env, str):
        return _given(env)
    return AtariSource(env) if env.lower().startswith("ale/") else _minatar(env)


@cache
def _minatar(env_id: str) -> JaxSource:
    """One for the process, so that what was compiled for a game serves its next run too."""
    return JaxSource(partial(MinAtar, env_id), "minatar")


def _made_by(make: Callable[[], Any], try_second: bool) -> Source:
    first = make()
    if not isinstance(first, gymnasium.Env | gymnasium.vector.VectorEnv):
        return _given(first)
    if not try_second:
        return HostSource(first, make, [first])
    try:
        began, second = time.monotonic(), make()
    except Exception as error:  # Such as a simulator that holds a licence, a port or a device.
        return HostSource(first, None, [first], f"a second cannot be made ({type(error).__name__}: {error}).")
    if second.unwrapped is first.unwrapped:  # Such as `lambda: env`, which has only the one to give.
        return _given(first)
    copy_seconds = time.monotonic() - began
    source = HostSource(first, make, [second, first])
    source.copy_seconds = copy_seconds
    return source


def _given(env: Any) -> Source:
    if isinstance(env, Source):
        return env
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return HostSource(env, None)
    if all(hasattr(env, name) for name in ("observation_space", "action_space", "reset", "step")):
        if "seed" in inspect.signature(env.reset).parameters or len(inspect.signature(env.step).parameters) < 3:
            raise FractileError(
                f"{type(env).__name__} must be a subclass of gymnasium.Env, or else a pure JAX environment with "
                "reset(key) and step(state, action, key)."
            )
        return JaxSource(lambda _: env)
    raise FractileError(
        "The environment must be an id, a Gymnasium environment, a vector environment, a pure JAX environment, or a "
        f"function that returns one, and not {type(env).__name__}."
    )


def stored_env(env_id: str) -> str:
    """The id that a run recorded, if using it executes nothing that the run's author chose."""
    if not env_id:
        raise FractileError("This run's environment has no id. Give it again, with --env or as env=... in Python.")
    if ":" in env_id or env_id.startswith("GymV2"):  # Those wrap old Gym, which imports what env_kwargs names.
        raise FractileError(
            f"This run's environment is {env_id!r}, and a module that a run names is never imported. If you trust "
            "it, give it again, with --env or as env=... in Python."
        )
    return env_id


def stored_wrappers(wrappers: tuple[str, ...]) -> tuple[str, ...]:
    """The same for the wrappers that a run recorded."""
    if wrappers:
        raise FractileError(
            f"This run's environment has the wrappers {' '.join(wrappers)}, and a module that a run names is never "
            "imported. If you trust them, give them again, with --wrappers or as wrappers=... in Python."
        )
    return wrappers
