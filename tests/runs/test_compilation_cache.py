"""Compiled code is kept on disk, and is only ever run in place of the very same code."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hardy import TINY

import fractile
from fractile.agents import target_updates
from fractile.maths import randomness
from fractile.networks import quartiles
from fractile.system import cached_jit, compilation_cache
from fractile.system.cached_jit import CachedJit
from fractile.system.code_digest import code_digest
from fractile.system.compilation_cache import CompilationCache
from fractile.training.launch import dry_run
from fractile.training.request import Request

X = np.arange(3, dtype=np.float32)
PROGRAM = """
import json, sys, jax, fractile
before, traced = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, fun_name="": traced.append(fun_name))
run = fractile.train("Pendulum-v1", progress=False, **json.loads(sys.argv[1]))
print(json.dumps([run.metrics[-1]["loss/total"], "_absorbed" in traced, before == jax.config.values]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cached_jit, "CompilationCache", lambda parent: CompilationCache(tmp_path))
    least = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)  # JAX's own cache then holds none of these.
    yield tmp_path / "fractile"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", least)


def never_traced(x):
    raise AssertionError("It was traced.")


def test_a_later_process_traces_no_update_and_learns_the_same(tmp_path):
    def launched(**changes):
        settings = {"steps": 40, "hidden": [4], "batch_size": 4, "eval_episodes": 0, **changes}
        variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        command = [sys.executable, "-c", PROGRAM, json.dumps(settings)]
        return json.loads(subprocess.check_output(command, env=variables | {"XDG_CACHE_HOME": str(tmp_path)}))

    loss, *facts = launched()
    assert facts == [True, True]
    assert launched() == [loss, False, True]
    other_loss, *facts = launched(learning_rate=0.1, seed=3)
    assert other_loss != loss and facts == [False, True]


def test_a_name_stands_for_one_program_with_one_type_of_arguments(folder):
    assert CachedJit(lambda x: x * 17, "name")(X).tolist() == [0, 17, 34]
    assert CachedJit(never_traced, "name")(X).tolist() == [0, 17, 34]
    for name, argument in (("other", X), ("name", X[:2]), ("name", X.astype(np.int32))):
        with pytest.raises(AssertionError, match="traced"):
            CachedJit(never_traced, name)(argument)


def test_code_compiled_for_another_number_of_cores_is_kept_apart(folder, monkeypatch):
    CachedJit(lambda x: x * 18, "name")(X)
    monkeypatch.setenv("PJRT_NPROC", "37")
    with pytest.raises(AssertionError, match="traced"):
        CachedJit(never_traced, "name")(X)


def test_programs_that_read_alike_and_use_other_arguments_are_kept_apart(folder):
    for place in (0, 1, 0):
        assert CachedJit(lambda *pair, place=place: pair[place] * 19)(X, X + 1).tolist() == (19 * (X + place)).tolist()


def test_a_large_constant_is_part_of_the_program(folder):
    for last in (1, 2):
        table = np.append(np.zeros(100_000, np.float32), np.float32(last))
        assert CachedJit(lambda x, table=table: jnp.asarray(table)[x])(np.int32(100_000)) == last


def test_it_is_called_as_jit_is(folder):
    doubled = CachedJit(lambda x: 2 * x)
    for argument in (X, X[:2], X, 4, X.astype(np.int32)):
        assert np.array_equal(doubled(argument), 2 * argument)
    assert jax.grad(doubled)(1.0) == 2
    seen = []
    watched = CachedJit(lambda x: seen.append(type(x)) or x)
    watched(X)
    with jax.disable_jit():
        watched(X)
    assert len(seen) == 2 and not issubclass(seen[1], jax.core.Tracer)


def test_a_callback_is_the_programs_own(folder):
    for seen in ([], []):
        jax.block_until_ready(CachedJit(lambda x, seen=seen: jax.debug.callback(seen.append, x) or x, "name")(X))
        jax.effects_barrier()
        assert len(seen) == 1


def test_a_stored_programs_result_has_a_gradient(folder):
    for function in (lambda x: x * 20, never_traced):
        result = CachedJit(function, "name")(np.float32(1))
        assert jax.typeof(result) == jax.typeof(np.float32(1))
        assert jax.jit(jax.grad(lambda x: x * jnp.exp(x - 20)))(result) == 21


def test_what_came_from_the_cache_of_jax_runs_again(tmp_path):
    program = "from fractile.system.cached_jit import CachedJit; print(CachedJit(lambda x: x * 21, 'name')(2.0))"
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for launch in range(3):
        assert subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables) == b"42.0\n"
        for entry in (tmp_path / "fractile").iterdir() if launch == 0 else ():
            entry.unlink()


def test_a_program_that_calls_lapack_runs_in_a_later_process(tmp_path):
    program = "import jax, numpy; from fractile.system.cached_jit import CachedJit\n"
    program += "print(CachedJit(lambda x: jax.numpy.linalg.inv(x).sum(), 'name')(4 * numpy.eye(2)))"
    for _ in range(2):
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", program], env=variables) == b"0.5\n"


def test_a_damaged_entry_is_written_again(folder):
    CachedJit(lambda x: x * 22, "name")(X)
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:50])
    assert CachedJit(lambda x: x * 22, "name")(X).tolist() == CachedJit(never_traced, "name")(X).tolist()


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file in the way")
    assert CachedJit(lambda x: x * 23, "name")(X).tolist() == [0, 23, 46]


def test_the_least_recently_used_entries_go(tmp_path, monkeypatch):
    store = CompilationCache(tmp_path)
    for age, key in enumerate("abc"):
        store.write(key, key)
        os.utime(store._path(key), (0, age))
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", 3 * store._path("a").stat().st_size)
    store.read("a")
    store.write("d", "d")
    assert [store.read(key) for key in "abcd"] == ["a", None, "c", "d"]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (randomness, "uniform", randomness.normal),
        (target_updates.Polyak, "__call__", lambda self, online, target, updates: online),
        (quartiles, "_ROWS", 3),
        (quartiles.Quartiles, "detail", lambda self, values, std: 0),
    ],
)
def test_patched_code_is_other_code(owner, name, value, monkeypatch):
    before = code_digest()
    assert code_digest() == before
    monkeypatch.setattr(owner, name, value)
    assert code_digest() != before


def test_only_a_trial_is_left_unoptimised(tmp_path):
    def is_quick(**settings):
        return "quick_compile = true" in dry_run(Request.of("CartPole-v1", None, settings))

    assert is_quick(steps=200)
    assert not any(
        is_quick(**settings)
        for settings in (
            {},
            {"steps": 5_000},
            {"steps": 200, "warmup_steps": 100},
            {"steps": 200, "hidden": (999, 999)},
        )
    )
    settings = {name: value for name, value in TINY.items() if name != "warmup_steps"} | {"out": tmp_path}
    assert fractile.train("CartPole-v1", **settings).settings["quick_compile"]
    assert not fractile.train("CartPole-v1", **settings | {"steps": 220}).settings["quick_compile"]
