"""Gymnasium's wrappers: those that a user names, what lies under them, and the running statistics that some keep."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.utils import RunningMeanStd

from fractile.errors import FractileError, import_users_module, suggestion, warn

Statistics = dict[str, np.ndarray]  # Such as "obs_rms.mean".
KEEPERS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}  # Wrappers, by their attributes.
_MOMENTS = ("mean", "var", "count")


def wrapping(make: Callable[[], Any], names: Sequence[str]) -> Callable[[], Any]:
    wrappers = [_imported(name) for name in names]

    def make_wrapped() -> Any:
        env = make()
        for name, wrapper in zip(names, wrappers):
            if not isinstance(env := wrapper(env), gymnasium.Env):
                raise FractileError(
                    f"The wrapper {name} must return the environment, and it gave {type(env).__name__}."
                )
        return env

    return make_wrapped


def _imported(name: str) -> Callable[[Any], Any]:
    module, _, attribute = name.rpartition(":")
    if not module:
        raise FractileError(f"Name the wrapper {name!r} as module:name, such as gymnasium.wrappers:FlattenObservation.")
    home = import_users_module(module)
    if not callable(wrapper := getattr(home, attribute, None)):
        raise FractileError(f"The module {module} has no wrapper {attribute}. {suggestion(attribute, dir(home))}")
    try:
        inspect.signature(wrapper).bind(None)
    except TypeError as error:
        raise FractileError(
            f"The wrapper {name} is called with the environment alone: {error}. Name a function of your own that gives "
            "it its other arguments."
        ) from None
    return wrapper


def members_have(env: Any, name: str) -> bool:
    """Whether it is a vector environment whose members have such an attribute."""
    inner = env.unwrapped
    return isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", name))


def running_statistics(env: Any) -> Statistics:
    """The statistics of the normalising wrappers. For a vector environment's members, those of the first."""
    kept = {name: _kept(env, name) for name in KEEPERS}
    return {f"{name}.{part}": np.array(getattr(own[0], part)) for name, own in kept.items() if own for part in _MOMENTS}


class _Frozen(RunningMeanStd):
    def update(self, x: np.ndarray) -> None:
        pass


def adopt_statistics(env: Any, statistics: Statistics, frozen: bool) -> Callable[[], None]:
    """Sets the wrappers' statistics, and returns a function that undoes it. A wrapper that the user froze is left."""
    former = {}
    if frozen and "obs_rms.mean" in statistics and not _kept(env, "obs_rms"):
        warn(
            "The policy was trained under NormalizeObservation, and this environment lacks that wrapper. Wrap it again."
        )
    for name in KEEPERS:
        own, mean = _kept(env, name), statistics.get(f"{name}.mean")
        if own and mean is not None and not _is_frozen(env) and np.shape(own[0].mean) == mean.shape:
            adopted = _Frozen() if frozen else RunningMeanStd()
            vars(adopted).update({part: statistics[f"{name}.{part}"] for part in _MOMENTS})
            former[name] = own
            _keep(env, name, [copy.deepcopy(adopted) for _ in own])

    def undo() -> None:
        for name, own in former.items():
            _keep(env, name, own)

    return undo


def _holder(env: Any, name: str) -> Any:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper) and name not in vars(env):
        env = env.env
    return env if name in vars(env) else None


def _kept(env: Any, name: str) -> Sequence[Any]:
    holder = _holder(env, name)
    found = [vars(holder)[name]] if holder else env.unwrapped.get_attr(name) if members_have(env, name) else []
    return found if all(hasattr(own, part) for own in found for part in _MOMENTS) else []


def _keep(env: Any, name: str, values: Sequence[Any]) -> None:
    if holder := _holder(env, name):
        setattr(holder, name, values[0])
    else:
        env.unwrapped.set_attr(name, list(values))


def _is_frozen(env: Any) -> bool:
    return any(not getattr(_holder(env, name), "update_running_mean", True) for name in KEEPERS)
