"""From a Gymnasium id to a function that makes the environment."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs import registration

from fractile.errors import FractileError, import_extra, import_users_module, suggestion

_READ_BY_MAKE = ("max_episode_steps", "disable_env_checker")


def gym_factory(env_id: str, kwargs: dict[str, Any]) -> Callable[[], gymnasium.Env[Any, Any]]:
    module, _, name = env_id.rpartition(":")
    if module:
        import_users_module(module)
    spec = _spec(name)
    if "box2d" in str(spec.entry_point):
        with warnings.catch_warnings(action="ignore"):  # SWIG's warnings crash Python where they are errors.
            import_extra("Box2D", "box2d", name)

    def make() -> gymnasium.Env[Any, Any]:
        try:
            _check_arguments(spec, kwargs)
            # Gymnasium's checker would warn of what fractile accepts, and fractile reports the rest itself.
            return gymnasium.make(spec, **{"disable_env_checker": True} | kwargs)
        except gymnasium.error.DependencyNotInstalled as error:
            raise FractileError(f"{name} needs another package: {error}") from None

    return make


def _spec(name: str) -> registration.EnvSpec:
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    stem = name.partition("-v")[0].lower()
    if versions := [known for known in gymnasium.registry if known.partition("-v")[0].lower() == stem]:
        newest = max(versions, key=lambda known: gymnasium.registry[known].version or 0)
        raise FractileError(f"There is no environment {name}. Did you mean {newest}?")
    raise FractileError(
        f"There is no environment {name}. {suggestion(name, gymnasium.registry)} Games are named like ALE/Pong-v5 "
        "and MinAtar/Breakout-v0, and your own like my_module:MyEnv-v0.".replace("  ", " ")
    )


def _check_arguments(spec: registration.EnvSpec, kwargs: dict[str, Any]) -> None:
    creator: Any = (
        spec.entry_point if callable(spec.entry_point) else registration.load_env_creator(str(spec.entry_point))
    )
    signature = inspect.signature(creator)
    own = {name: value for name, value in (spec.kwargs | kwargs).items() if name not in _READ_BY_MAKE}
    try:
        signature.bind(**own)
    except TypeError as error:
        unknown = [name for name in own if name not in signature.parameters]
        advice = suggestion(unknown[0], [*signature.parameters, _READ_BY_MAKE[0]]) if unknown else ""
        raise FractileError(f"env_kwargs does not fit {spec.id}: {error}. {advice}") from None
