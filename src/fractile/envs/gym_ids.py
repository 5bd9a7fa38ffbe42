"""From a Gymnasium id to a function that makes the environment."""

import inspect
import re
import threading
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs import registration

from fractile.errors import FractileError, import_extra, import_users_module, suggestion

_READ_BY_MAKE = ("max_episode_steps", "disable_env_checker")

_FILTERS = threading.Lock()


def gym_factory(env_id: str, kwargs: dict[str, Any]) -> Callable[[], gymnasium.Env[Any, Any]]:
    module, _, name = env_id.rpartition(":")
    if module:
        import_users_module(module)
    if module and name not in gymnasium.registry:
        raise FractileError(
            f"The module {module} registers no environment {name}. {suggestion(name, _users_ids())} "
            f'It must call gymnasium.register("{name}", entry_point=...) when it is imported.'.replace("  ", " ")
        )
    spec = _spec(name)
    built_in = str(spec.entry_point).startswith("gymnasium.")
    if "box2d" in str(spec.entry_point):
        # SWIG's warnings crash Python where they are errors. Threads would restore each other's filters.
        with _FILTERS, warnings.catch_warnings(action="ignore"):
            import_extra("Box2D", "box2d", name)

    def make() -> gymnasium.Env[Any, Any]:
        try:
            _check_arguments(spec, kwargs)
            # Gymnasium's checker would warn of what fractile accepts, and fractile reports the rest itself.
            return gymnasium.make(spec, **{"disable_env_checker": True} | kwargs)
        except FractileError:
            raise
        except Exception as error:
            if isinstance(error, gymnasium.error.DependencyNotInstalled) or (
                built_in and isinstance(error, ImportError)
            ):
                raise FractileError(f"{name} needs another package: {error}") from None
            if built_in and kwargs:
                raise FractileError(
                    f"{name} cannot be made with env_kwargs = {kwargs}: {error!r}. Correct them."
                ) from None
            raise  # A bug in the user's own environment keeps its traceback.

    return make


def _users_ids() -> list[str]:
    """Not Gymnasium's own, nor ALE's."""
    homes = {name: spec.entry_point for name, spec in gymnasium.registry.items()}
    names = {name: home if isinstance(home, str) else getattr(home, "__module__", "") for name, home in homes.items()}
    return [name for name, home in names.items() if not home.startswith(("gymnasium.", "ale_py."))]


def _spec(name: str) -> registration.EnvSpec:
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    stem = name.partition("-v")[0].lower()
    if versions := [known for known in gymnasium.registry if known.partition("-v")[0].lower() == stem]:
        newest = max(versions, key=lambda known: gymnasium.registry[known].version or 0)
        raise FractileError(f"There is no environment {name}. Did you mean {newest}?")
    word = re.split(r"[-/]", name)[0].lower()
    guesses = [module for module in (word, f"{word}_env", f"gym_{word}") if module.isidentifier() and find_spec(module)]
    advice = f"Did you mean {guesses[0]}:{name}?" if guesses else suggestion(name, gymnasium.registry)
    raise FractileError(
        f"There is no environment {name}. {advice} If a package or a file of yours registers it, name that too, as "
        f"package:{name}. Games are named like ALE/Pong-v5 and MinAtar/Breakout-v0.".replace("  ", " ")
    )


def _check_arguments(spec: registration.EnvSpec, kwargs: dict[str, Any]) -> None:
    creator: Any = (
        spec.entry_point if callable(spec.entry_point) else registration.load_env_creator(str(spec.entry_point))
    )
    limit = kwargs.get("max_episode_steps", 1)
    if type(limit) is not int or limit < -1 or limit == 0:
        raise FractileError(f"max_episode_steps must be a whole number above 0, such as 1000, not {limit!r}.")
    own = {name: value for name, value in (spec.kwargs | kwargs).items() if name not in _READ_BY_MAKE}
    check_takes(creator, own, spec.id, _READ_BY_MAKE[0])


def check_takes(creator: Callable[..., Any], kwargs: dict[str, Any], name: str, *other_names: str) -> None:
    signature = inspect.signature(creator)
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        unknown = [key for key in kwargs if key not in signature.parameters]
        known = [*signature.parameters, *other_names]
        advice = suggestion(unknown[0], known) if unknown and known else "Correct env_kwargs."
        raise FractileError(f"env_kwargs does not fit {name}: {error}. {advice}") from None
