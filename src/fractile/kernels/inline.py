"""A CPU device whose calls run at once, in the caller's thread. JAX's own would queue them behind an update."""

from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")
_ALIGNMENT = 64  # In bytes. XLA copies an array that starts anywhere else.


@cache
def inline_device() -> jax.Device:
    """JAX does not promise to keep that function. Without it, play waits for each update, and is the same."""
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False)
    except (ImportError, TypeError):
        return jax.devices("cpu")[0]
    return client.devices()[0]


def mirrored(arrays: Tree) -> tuple[Tree, Tree]:
    """A copy to write to between calls, and the same memory to pass to them, which then costs no transfer."""
    written = jax.tree.map(_aligned, arrays)
    return written, jax.tree.map(_on_device, written)


def _aligned(array: np.ndarray) -> np.ndarray:
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy


def _on_device(array: np.ndarray) -> jax.Array | np.ndarray:
    """Where JAX has made a copy after all, the array itself is passed, which is slower and as right."""
    there = jax.device_put(array, inline_device(), may_alias=True)
    return there if there.unsafe_buffer_pointer() == array.ctypes.data else array
