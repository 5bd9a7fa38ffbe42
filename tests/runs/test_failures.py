"""Whatever stops a run, it says why and when, and the last checkpoint stays whole."""

import contextlib
import errno
import os
import signal
import sys
import traceback

import jax
import numpy as np
import psutil
import pytest
from hardy import TINY, Counter, Faulty, contents, stored_arrays

import fractile
from fractile import FractileError
from fractile.errors import FractileWarning
from fractile.system import ram
from fractile.system.signals import Signals
from fractile.training import memory_budget
from fractile.training.plan import plan_run
from fractile.training.request import Request

SETTINGS = TINY | {"prioritized": True, "checkpoint_period_steps": 40}


def saved_step(run):
    assert all(np.isfinite(array).all() for array in stored_arrays(run).values())
    return fractile.load(run)._record.step


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda obs, reward, *rest: (obs, np.nan, *rest), "reward that is NaN or infinite at step 50"),
        (lambda obs, *rest: (obs * np.nan, *rest), "observation at step 50: obs holds a NaN"),
    ],
)
def test_a_nan_stops_the_run_at_its_step(fault, message, tmp_path):
    with pytest.raises(FractileError, match=message):
        fractile.train(Faulty(fault), out=tmp_path, **SETTINGS)
    assert saved_step(tmp_path) == 40


def test_a_bug_in_the_environment_keeps_its_traceback_and_gains_the_step(tmp_path):
    def look_up_the_price(*result):
        return {}["price"]

    with pytest.raises(KeyError) as caught:
        fractile.train(Faulty(look_up_the_price), out=tmp_path, **SETTINGS)
    shown = "".join(traceback.format_exception(caught.value))
    assert "in look_up_the_price" in shown
    assert "at step 50 of training" in shown
    assert saved_step(tmp_path) == 40


def test_a_diverged_loss_stops_the_run(tmp_path):
    huge = Faulty(lambda obs, reward, *rest: (obs, 3e38, *rest))
    with pytest.raises(FractileError, match=r"diverged to NaN or infinity at step \d+\. A reward reached 3e\+38"):
        fractile.train(huge, out=tmp_path, **SETTINGS | {"head": "scalar", "scalar_loss": "squared"})
    assert saved_step(tmp_path) == 40


def test_a_full_disk_stops_the_run_and_frees_what_was_half_written(tmp_path, monkeypatch):
    kept, syncs, fsync = {}, [], os.fsync

    def fail_at_the_fifth(descriptor):
        syncs.append(fsync(descriptor))
        if len(syncs) >= 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(metrics, policy):
        if metrics["step"] == 60:
            kept.update(contents(tmp_path / "checkpoints"))
            monkeypatch.setattr(os, "fsync", fail_at_the_fifth)

    with pytest.raises(FractileError, match=r"at step 80: No space left on device.*goes on from the last checkpoint"):
        fractile.train(Counter(), out=tmp_path, callback=fill_the_disk, **SETTINGS)
    assert (saved_step(tmp_path), contents(tmp_path / "checkpoints")) == (40, kept)


def press_ctrl_c(*result):
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_saves_first_and_puts_the_handlers_back(tmp_path):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(KeyboardInterrupt):
        fractile.train(Faulty(press_ctrl_c), out=tmp_path, **SETTINGS)
    assert 50 <= saved_step(tmp_path) <= 60
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_ctrl_c_saves_even_if_it_kills_the_environments_own_process(tmp_path):
    def die(*result):
        press_ctrl_c()
        raise BrokenPipeError

    with pytest.raises(KeyboardInterrupt):
        fractile.train(Faulty(die), out=tmp_path, **SETTINGS)
    assert 48 <= saved_step(tmp_path) < 50
    assert not [name for file, name in stored_arrays(tmp_path) if file == "episodes"]


def test_a_second_signal_does_not_wait():
    reached = []
    with pytest.raises(SystemExit, match="143"), Signals(enabled=True):
        for count in (1, 2):
            signal.raise_signal(signal.SIGTERM)
            reached.append(count)
    assert reached == [1]


def test_a_bug_in_a_callback_loses_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fractile.train(Counter(), out=tmp_path, callback=lambda metrics, _: 1 / (metrics["step"] - 60) > 1, **SETTINGS)
    assert saved_step(tmp_path) == 60


def plan_for(env, **settings):
    request = Request.of(env, None, settings)
    with contextlib.ExitStack() as stack:
        return plan_run(request, None, stack)


def test_a_million_atari_frames_are_stored_once(monkeypatch, short_survey):
    monkeypatch.setattr(ram, "available_bytes", lambda: 10**10)
    plan = plan_for("ALE/Pong-v5", replay_capacity=10**6, frame_stack=4, frame_size=84, prioritized=True)
    assert 84 * 84 * 10**6 < memory_budget.replay_bytes(plan.agent) < 7.1e9


def test_a_replay_that_cannot_fit_is_refused_and_a_recipes_is_shrunk(monkeypatch):
    monkeypatch.setattr("fractile.training.plan.surveyed", lambda *_: pytest.fail("The refusal waited for the survey."))
    monkeypatch.setattr(ram, "available_bytes", lambda: 10**9)
    with pytest.raises(FractileError, match=r"needs 7\.\d\d GB.*Lower replay_capacity"):
        plan_for("ALE/Pong-v5", replay_capacity=10**6, frame_size=84)
    with pytest.warns(FractileWarning, match="does not fit in memory, so replay_capacity is"):
        plan = plan_for("ALE/Pong-v5", recipe="published", agent="dqn")
    assert 10**8 < memory_budget.replay_bytes(plan.agent) < 4 * 10**8


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has cgroups.")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="A GPU's memory has no cgroup.")
def test_the_limit_of_a_container_counts(monkeypatch):
    monkeypatch.setattr(ram, "_cgroup_limits", lambda: [2**62, psutil.Process().memory_info().rss + 10**8])
    assert ram.available_bytes() == pytest.approx(10**8, rel=0.1)
