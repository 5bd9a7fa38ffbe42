"""Runs the form that a GPU would get on the CPU."""

import contextlib
from unittest import mock

import jax

DEVICES = ("cpu", "gpu")


@contextlib.contextmanager
def form_for(device):
    """Functions must be traced inside this block."""
    if device == "cpu":
        yield
        return

    def not_for_a_cpu(*arguments, default=None, **by_platform):
        return by_platform.get("cuda", default)(*arguments)

    with (
        mock.patch.object(jax.lax, "platform_dependent", side_effect=not_for_a_cpu) as chooser,
        mock.patch.object(jax, "default_backend", return_value="gpu"),
    ):
        yield
    assert chooser.called, "Nothing chose a form by device."
