"""A second run in a process reuses what the first compiled, and still follows its own settings."""

import contextlib

import jax
import pytest
from hardy import TINY, assert_same_arrays

import fractile
from fractile.training.loops import compiled_functions

FIRST = TINY | {"steps": 60, "eval_episodes": 1, "log_period_steps": 0, "cql": 0.1, "mean_weight": 0.1}
NUMBERS = {"learning_rate": 0.02, "gamma": 0.5, "cql": 2, "mean_weight": 3, "kappa": 0.05, "epsilon_decay_steps": 9}
SECOND = FIRST | NUMBERS | {"seed": 7, "steps": 80, "target_period_steps": 8}


@contextlib.contextmanager
def compilations():
    seen = []

    def note(event, seconds, **details):
        seen.extend([details] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


def test_other_numbers_compile_nothing_and_give_what_a_fresh_process_would(tmp_path, no_cache_on_disk):
    compiled_functions._known.cache_clear()
    with compilations() as first:
        fractile.train("CartPole-v1", out=tmp_path / "first", **FIRST)
    with compilations() as second:
        reused = fractile.train("CartPole-v1", out=tmp_path / "reused", **SECOND)
    assert first and not second
    assert reused.policy._record.kappa == pytest.approx(0.05)
    compiled_functions._known.cache_clear()
    assert_same_arrays(reused.folder, fractile.train("CartPole-v1", out=tmp_path / "fresh", **SECOND).folder)


def test_a_users_risk_measure_is_read_again():
    def risk(tau):
        return level + 0 * tau

    found = []
    for level in (0.0, 1.0):  # noqa: B007
        record = fractile.train("CartPole-v1", **FIRST).policy._record
        found.append(float(record.risk(risk).distort(jax.numpy.float32(0.5))))
    assert found == [0, 1]


def test_a_part_that_is_switched_off_is_gone():
    fractile.train("CartPole-v1", **FIRST)
    assert "loss/cql" not in fractile.train("CartPole-v1", **FIRST | {"cql": 0}).metrics[-1]
