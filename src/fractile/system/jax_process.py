"""What JAX needs of the process that it runs in."""

import os

import jax

from fractile.errors import FractileError

_FIRST_USER: list[int] = []  # The process in which fractile first called on JAX.


def check_not_forked() -> None:
    """JAX's threads do not survive a fork, and a call would wait for them for ever."""
    if not _FIRST_USER:
        _FIRST_USER.append(os.getpid())
    if _FIRST_USER[0] != os.getpid():
        raise FractileError(
            "This process was forked from one that had used JAX, which cannot run here. Start the workers by spawn, "
            'as in multiprocessing.get_context("spawn").Pool().'
        )


def check_32_bits() -> None:
    if jax.enable_x64.value:
        raise FractileError(
            "fractile trains in 32 bits, and jax_enable_x64 is on. Unset JAX_ENABLE_X64, or call it inside "
            "`with jax.enable_x64(False):`. A Gymnasium environment may turn that mode on within its own methods."
        )
