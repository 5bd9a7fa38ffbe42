import jax
import pytest

from fractile.kernels import xla_options


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The options are a CPU's.")
def test_an_option_that_xla_does_not_know_is_the_only_one_left_out(monkeypatch):
    usual = xla_options.training_options("float32", False, 1)
    monkeypatch.setitem(xla_options._ALWAYS, "xla_cpu_dropped_in_a_later_release", True)
    assert usual and xla_options.training_options("float32", False, 1) == usual


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The options are a CPU's.")
def test_an_option_in_xla_flags_is_left_to_it(monkeypatch):
    assert "xla_cpu_prefer_vector_width" in xla_options.training_options("float32", False, 1)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_prefer_vector_width=128")
    assert "xla_cpu_prefer_vector_width" not in xla_options.training_options("float32", False, 1)
