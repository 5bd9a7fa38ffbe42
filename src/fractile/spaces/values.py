"""Rewards, flags and arrays, from any source and any array library. `xp` is NumPy, or JAX's inside compiled code."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fractile.errors import FractileError

CAST_ERRORS = (TypeError, ValueError, OverflowError)


def real_array(value: Any, xp: Any = np) -> Any:
    """In its own type. Raises one of `CAST_ERRORS` for what is not real numbers."""
    if xp is np and not isinstance(value, np.ndarray | np.generic) and hasattr(value, "requires_grad"):
        value = value.tolist()  # NumPy cannot read a PyTorch tensor that has a gradient, or is on another device.
    array = xp.asarray(value)
    if array.dtype.kind == "c":
        raise TypeError("it is complex")
    return np.vectorize(float, [float])(array) if array.dtype.kind in "OUS" else array


def is_exact(cast: Any, value: Any) -> Any:
    """Whether whole numbers survived a cast. Libraries cast silently, so pixels scaled to [0, 1] would all become 0."""
    return True if cast.dtype.kind == "f" or cast.dtype == value.dtype else (cast == value).all()


def checked_rewards(reward: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Float[Any, "*batch"]:
    return _one_each("A reward", "one number", reward, batch, xp).astype(np.float32)


def checked_flags(name: str, flag: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Bool[Any, "*batch"]:
    return _one_each(name, "true or false", False if flag is None else flag, batch, xp) != 0


def _one_each(name: str, kind: str, value: Any, batch: tuple[int, ...], xp: Any) -> Any:
    """Further axes of length 1 are dropped."""
    try:
        array = real_array(value, xp)
    except CAST_ERRORS:
        raise FractileError(f"{name} must be {kind}, and it is {value!r:.80}.") from None
    if [size for size in array.shape if size != 1] != [size for size in batch if size != 1]:
        each = f" for each of {batch[0]:,}" if batch else ""
        raise FractileError(f"{name} must be {kind}{each}, and it has the shape {array.shape}.")
    return array.reshape(batch)
