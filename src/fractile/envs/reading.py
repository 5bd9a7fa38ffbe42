"""What a host environment or a dataset gives, read into checked arrays. Every such source goes through a `Reader`."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fractile.errors import FractileError, warn
from fractile.spaces.observations import MASK_KEY, Leaf
from fractile.spaces.task import Task
from fractile.spaces.values import CAST_ERRORS, real_array
from fractile.timestep import Leaves

MASK_METHOD = "action_masks"  # As sb3-contrib asks for it.
SUCCESS_KEY = "is_success"
_WATCHED_COUNTS = (16, 64, 256, 1_024)  # Observations after which rounding is judged. Later ones cost nothing.
_WATCHED_NUMBERS = 1_024  # Of each leaf.
_LARGEST_COST = float(np.finfo(np.float32).max)


def logged_keys(info_keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*info_keys, SUCCESS_KEY)))


def warn_of_absent_keys(info_keys: Sequence[str], found: Collection[str]) -> None:
    if absent := [key for key in info_keys if key not in found]:
        warn(f"info_keys has {' and '.join(absent)}, and no episode ended with that in its info. Check the spelling.")


def mask_in(info: Mapping[str, Any]) -> Any:
    return info.get(MASK_KEY, info.get(MASK_METHOD))


def value_in(info: Mapping[str, Any], key: str) -> Any:
    """None where it is absent. Dots join the keys of nested dicts."""
    value: Any = info
    for part in [key] if key in info else key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def keys_in(info: Mapping[Any, Any], depth: int = 8) -> set[str]:
    nested = (key for key in info if isinstance(info[key], Mapping) and depth)
    plain = {str(key) for key, value in info.items() if value is not None}
    return plain | {f"{key}.{inner}" for key in nested for inner in keys_in(info[key], depth - 1)}


def ending_figures(by_env: Sequence[np.ndarray | None]) -> Float[np.ndarray, "env key"]:
    """The `info` values of the episodes that ended, with NaN for the other environments."""
    absent = np.full_like(next(own for own in by_env if own is not None), np.nan)
    return np.array([absent if own is None else own for own in by_env])


class Reader:
    def __init__(self, task: Task, info_keys: Sequence[str] = (), cost_keys: Sequence[str] = ()) -> None:
        self.task, self._info_keys, self.cost_keys = task, info_keys, cost_keys
        self.given_keys = set[str]()
        self._watched: dict[Leaf, list[np.ndarray]] = {
            leaf: [] for leaf in task.observations.leaves if leaf.dtype == "float32"
        }

    def obs(self, obs: Any, batch: tuple[int, ...] = ()) -> Leaves:
        leaves = self.task.observations.flatten(obs, batch)
        for leaf in list(self._watched):
            self._watch(leaf, real_array(leaf.pick(obs)).reshape(-1, leaf.inputs)[:, :_WATCHED_NUMBERS])
        return leaves

    def legal(
        self, obs: Leaves, info: Mapping[str, Any], ended: bool, method: Callable[[], Any] | None = None
    ) -> Bool[np.ndarray, " action"] | None:
        """One environment's legal actions: by `info`, or else the observation, or else its method.

        An episode's last observation may come without a mask.
        """
        task, legal = self.task, self.task.legal(obs, mask_in(info))
        if legal is None and method is not None:
            mask, sizes = method(), getattr(task.actions, "sizes", ())
            if len(sizes) > 1 and not isinstance(mask, dict) and len(mask) == sum(sizes) and not np.ndim(mask[0]):
                mask = tuple(
                    np.split(real_array(mask), np.cumsum(sizes[:-1]))
                )  # The method joins its components' masks.
            legal = task.actions.legal(mask)
        if legal is None and task.masked and ended:
            return np.ones(task.actions.mask_size, bool)
        if (legal is not None) != task.masked:
            raise FractileError(
                f'The environment gives info["{MASK_KEY}"] only at times. Give it from both reset and step, every time.'
            )
        return legal

    def figures(self, info: Mapping[str, Any]) -> Float[np.ndarray, " key"]:
        """The numbers to log from an episode's last `info`, with NaN for missing keys."""
        figures = []
        for key in logged_keys(self._info_keys):
            value = value_in(info, key)
            try:
                figures.append(np.nan if value is None else float(real_array(value).item()))
            except CAST_ERRORS:
                if key in self._info_keys:
                    raise FractileError(
                        f"info_keys has {key}, and in info that is {value!r:.80}, not one number."
                    ) from None
                figures.append(np.nan)
        return np.array(figures)

    def costs(self, info: Mapping[str, Any]) -> list[float]:
        """A step's cost for each limit. A step without the key counts 0."""
        self.note_keys(info)
        return [_checked_cost(key, value_in(info, key)) for key in self.cost_keys]

    def note_keys(self, info: Mapping[str, Any]) -> None:
        if not self.given_keys.issuperset(self.cost_keys):
            self.given_keys |= keys_in(info)

    def _watch(self, leaf: Leaf, rows: np.ndarray) -> None:
        seen = self._watched[leaf]
        before = len(seen)
        seen.extend(np.array(rows[: _WATCHED_COUNTS[-1] - before], float))
        imprecise = any(before < count <= len(seen) for count in _WATCHED_COUNTS) and _loses_precision(np.array(seen))
        if imprecise:
            warn(
                f"{leaf.name} changes by too little beside its size for float32, which keeps about 7 digits, so the "
                "agent cannot tell its values apart. Subtract an offset in the environment, such as a clock's start."
            )
        if imprecise or rows.dtype.itemsize <= 4 or len(seen) == _WATCHED_COUNTS[-1]:
            del self._watched[leaf]


def _checked_cost(key: str, value: Any) -> float:
    try:
        cost = value if type(value) is float else 0.0 if value is None else float(real_array(value).item())
    except CAST_ERRORS:
        cost = math.nan
    if not abs(cost) < _LARGEST_COST:
        inner = f" Name a key in it, as in {key}.{next(iter(value))}." if isinstance(value, Mapping) and value else ""
        raise FractileError(f"limits has {key}, and in info that is {value!r:.80}, not one finite number.{inner}")
    return cost


def _loses_precision(rows: Float[np.ndarray, "row number"]) -> bool:
    """Whether casting to float32 merges half of some input's distinct values, because they are large or close.

    An input that only converges to a limit is neither.
    """
    with np.errstate(all="ignore"):
        ordered, size = np.sort(rows, axis=0), np.abs(rows).max(axis=0)
        distinct = np.diff(ordered, axis=0) > 1e-13 * size  # Less is float64's own noise.
        merged = (distinct & (np.diff(ordered.astype(np.float32), axis=0) == 0)).sum(axis=0)
        suspect = (size > 2**24) | (np.ptp(rows, axis=0) < size / 2**12)
        return bool((suspect & (merged > 0) & (2 * merged >= distinct.sum(axis=0))).any())
