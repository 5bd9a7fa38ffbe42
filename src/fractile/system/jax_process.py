"""What JAX needs of the process that it runs in."""

import os
import pickle
from typing import Any

import cloudpickle
import jax

from fractile.errors import FractileError

_FIRST_USER: list[int] = []  # The process in which fractile first called on JAX.


def _is_forked() -> bool:
    if not _FIRST_USER:
        _FIRST_USER.append(os.getpid())
    return _FIRST_USER[0] != os.getpid()


def check_not_forked() -> None:
    """JAX's threads do not survive a fork, and a call would wait for them for ever."""
    if _is_forked():
        raise FractileError(
            "This process was forked from one that had used JAX, which cannot run here. Start the workers by spawn, "
            'as in multiprocessing.get_context("spawn").Pool().'
        )


class _Refusing:
    def __getattr__(self, name: str) -> None:
        check_not_forked()


class RefusedAfterFork:
    """Unpickling JAX's arrays calls on their device, which a forked process cannot do with a GPU.

    A pool waits for ever on a worker that fails to unpickle its task, so there the error comes at the first use.
    """

    def __getstate__(self) -> tuple[list[str], bytes]:
        return list(vars(self)), cloudpickle.dumps(vars(self))

    def __setstate__(self, state: tuple[list[str], bytes]) -> None:
        names, content = state
        own: dict[str, Any] = dict.fromkeys(names, _Refusing()) if _is_forked() else pickle.loads(content)
        vars(self).update(own)


def check_32_bits() -> None:
    if jax.enable_x64.value:
        raise FractileError(
            "fractile trains in 32 bits, and jax_enable_x64 is on. Unset JAX_ENABLE_X64, or call it inside "
            "`with jax.enable_x64(False):`. A Gymnasium environment may turn that mode on within its own methods."
        )
