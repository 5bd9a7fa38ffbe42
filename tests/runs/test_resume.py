"""A run on host environments that stops and goes on equals one that never stopped."""

import contextlib
import signal
import subprocess
import sys

import jax
import optax
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from hardy import (
    TINY,
    Counter,
    assert_same_arrays,
    log_without_timings,
    manifest,
    stored_arrays,
)

import fractile
from fractile.errors import FractileWarning
from fractile.training import trainer
from fractile.training.launch import launch
from fractile.training.loops import compiled_functions
from fractile.training.progress import Progress
from fractile.training.request import Request
from fractile.training.storage import state_files

pytestmark = pytest.mark.filterwarnings("error::fractile.errors.FractileWarning")
POLE = TINY | {"steps": 2_000, "envs": 3, "n_step": 3, "frame_stack": 2, "prioritized": True, "log_period_steps": 100}
POLE |= {"overlap": True}
POLE |= {"normalize_observations": True, "eval_episodes": 2, "eval_period_steps": 700, "checkpoint_period_steps": 300}


def stop_at(step):
    return lambda metrics, policy: metrics["step"] >= step


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fractile.train("CartPole-v1", out=tmp_path_factory.mktemp("whole"), **POLE).folder


@pytest.mark.long
def test_a_run_that_is_terminated_and_then_killed_ends_as_if_it_never_stopped(whole, tmp_path):
    """Each new process waits in its callback for the signal. The last stretch runs in workers."""
    script = f"""
import sys, fractile
def dawdle(metrics, policy):
    if metrics["step"] >= int(sys.argv[1]):
        print(metrics["step"], flush=True)
        sys.stdin.readline()
fractile.train("CartPole-v1", out={str(tmp_path)!r}, callback=dawdle, **{POLE!r})
"""
    for step, number, status, saved in ((1_002, signal.SIGTERM, 143, 1_002), (1_401, signal.SIGKILL, -9, 1_200)):
        command = [sys.executable, "-c", script, str(step)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == f"{step}\n"
            assert log_without_timings(tmp_path) == [row for row in log_without_timings(whole) if row["step"] <= step]
            with pytest.raises(fractile.FractileError, match="Another process"):
                fractile.train(out=tmp_path)
            process.send_signal(number)
        assert (process.returncode, manifest(tmp_path)["standing"]["step"]) == (status, saved)
        assert log_without_timings(tmp_path)[-1]["step"] == step
    fractile.train("CartPole-v1", out=tmp_path, workers=2, **POLE)
    assert_same_arrays(tmp_path, whole)
    assert log_without_timings(tmp_path) == log_without_timings(whole)


def test_chunks_and_periods_change_nothing_and_nothing_compiles_again(whole, tmp_path, monkeypatch, no_cache_on_disk):
    compiled_functions._known.cache_clear()
    compiled, counts = [], []

    def listen(event, *_, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    monkeypatch.setattr(trainer, "_CHUNK_SECONDS", 1e-9)  # One vector step a chunk.
    periods = {"log_period_steps": 77, "eval_period_steps": 150, "checkpoint_period_steps": 130, "eval_episodes": 1}
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        config = whole / "config.toml"
        fractile.train(config=config, out=tmp_path, callback=lambda *_: counts.append(len(compiled)), **periods)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert_same_arrays(tmp_path, whole, leaving_out=("best",))
    assert 0 < counts[1] == counts[-1]  # By the second row it has logged, saved and evaluated.


def test_taxi_resumes_exactly_with_masks_priorities_tandem_and_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(state_files, "SHARD_BYTES", 3_000)
    settings = TINY | {"steps": 600, "envs": 2, "prioritized": True, "passive_agent": "dqn", "replay_capacity": 256}
    fractile.train("Taxi-v4", out=tmp_path / "whole", **settings)
    assert fractile.train("Taxi-v4", out=tmp_path / "cut", callback=stop_at(460), **settings).steps == 460
    fractile.train(out=tmp_path / "cut")
    assert "replay-active-2" in manifest(tmp_path / "cut")["files"]
    assert_same_arrays(tmp_path / "cut", tmp_path / "whole")
    assert log_without_timings(tmp_path / "cut") == log_without_timings(tmp_path / "whole")


def test_an_optimiser_with_random_keys_and_bfloat16_resumes_exactly(tmp_path):
    optimizer = optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.adam(1e-2, mu_dtype="bfloat16"))
    settings = TINY | {"agent": fractile.Agent(optimizer=optimizer), "steps": 80}
    fractile.train(Counter, out=tmp_path / "whole", **settings)
    fractile.train(Counter, out=tmp_path / "cut", **settings | {"steps": 40})
    with pytest.raises(fractile.FractileError, match="optimizer = your own"):
        fractile.train(Counter, out=tmp_path / "cut")
    fractile.train(Counter, out=tmp_path / "cut", **settings)
    assert_same_arrays(tmp_path / "cut", tmp_path / "whole")


def test_an_environment_that_cannot_be_restored_is_truncated_at_the_cut(tmp_path):
    def vector():
        return VectorWrapper(SyncVectorEnv([lambda: Counter(length=7, terminates=True)]))

    settings = TINY | {"n_step": 3, "gamma": 0.5}
    fractile.train(vector, out=tmp_path, **settings | {"steps": 25})  # Four steps into the fourth episode.
    with pytest.warns(FractileWarning, match="cannot be restored to step 25.*truncated"):
        run = fractile.train(vector, out=tmp_path, **settings | {"steps": 39})
    assert {row["train/length"] for row in run.metrics if "train/length" in row} == {7}
    counts = stored_arrays(tmp_path)["replay-active-0", "obs.0"].ravel().tolist()
    assert counts == [*range(8)] * 3 + [*range(5)] + [*range(8)] * 2

    with contextlib.ExitStack() as stack:
        loop = launch(Request.of(vector, None, {}, out=tmp_path), Progress(), stack).loop
        replay, window = loop.agent.replays["active"], loop.agent.learners["active"].reader

        def sampled(state):
            return replay.batch(state, window, *replay.sample(state, jax.random.key(0), 1_024, 1.0))

        batch = jax.device_get(jax.jit(sampled)(loop.state.replays["active"]))
    windows = set(zip(batch.obs[0].ravel(), batch.next_obs[0].ravel(), batch.reward, batch.discount))
    whole = {(obs, obs + 3, 1.75, 0.125) for obs in range(4)} | {(4, 7, 1.75, 0), (5, 7, 1.5, 0), (6, 7, 1, 0)}
    assert windows == whole | {(2, 4, 1.5, 0.25), (3, 4, 1, 0.5)}
