"""A CPU device whose calls run at once, in the caller's thread. JAX's own would queue them behind an update."""

from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")
_ALIGNMENT = 64  # In bytes. XLA copies an array that starts anywhere else.


@cache
def inline_device() -> jax.Device:
    """A synchronous CPU device. The function is not public API, and without it acting waits for each update."""
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False)
    except (ImportError, TypeError):
        return jax.devices("cpu")[0]
    return client.devices()[0]


def mirrored(arrays: Tree) -> tuple[Tree, Tree]:
    """Returns NumPy copies to write to, and JAX arrays that share their memory, so that a call needs no transfer."""
    written = jax.tree.map(_aligned, arrays)
    return written, jax.tree.map(_on_device, written)


def _aligned(array: np.ndarray) -> np.ndarray:
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy


def _on_device(array: np.ndarray) -> jax.Array | np.ndarray:
    """If JAX made a copy after all, the NumPy array is passed instead, which is only slower."""
    there = jax.device_put(array, inline_device(), may_alias=True)
    return there if there.unsafe_buffer_pointer() == array.ctypes.data else array
