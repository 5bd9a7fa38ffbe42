import jax
import pytest

from fractile.kernels import xla_options


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The options are a CPU's.")
def test_an_option_that_xla_does_not_know_is_the_only_one_left_out(monkeypatch):
    usual = xla_options.training_options("float32", False, 1)
    monkeypatch.setitem(xla_options._ALWAYS, "xla_cpu_dropped_in_a_later_release", True)
    assert usual and xla_options.training_options("float32", False, 1) == usual
