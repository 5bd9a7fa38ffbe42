"""What is done for a GPU, as far as a CPU can check it."""

import contextlib
import ctypes
import os
import re
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from fixtures.make_runs import Lamp
from hardy import TINY, assert_same_arrays

import fractile
from fractile.offline.collecting import collect
from fractile.sweeps import processes
from fractile.sweeps.jobs import Job
from fractile.sweeps.processes import Processes
from fractile.system import gpus, ram
from fractile.training.launch import launch
from fractile.training.loops import compiled_loop, dataset_loop, host_loop, pretraining
from fractile.training.progress import Progress
from fractile.training.request import Request

SETTINGS = TINY | {"envs": 4, "steps_per_update": 2, "warmup_steps": 10, "torso": "mlp", "log_period_steps": 0}


def test_blocks_of_steps_give_the_same_run(tmp_path, monkeypatch):
    single = fractile.train(Lamp(), out=tmp_path / "single", **SETTINGS).folder
    monkeypatch.setattr(compiled_loop, "block_length", lambda: 3)
    monkeypatch.setattr("fractile.training.trainer._CHUNK_SECONDS", 1e9)
    assert_same_arrays(single, fractile.train(Lamp(), out=tmp_path / "blocks", **SETTINGS).folder)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_host_loop_with_static_lengths_gives_the_same_run(tmp_path, monkeypatch, overlap):
    settings = SETTINGS | {"envs": 2, "steps_per_update": 4, "warmup_steps": 12, "overlap": overlap}
    dynamic = fractile.train("CartPole-v1", out=tmp_path / "dynamic", **settings).folder
    monkeypatch.setattr(host_loop, "block_length", lambda: 3)
    assert_same_arrays(dynamic, fractile.train("CartPole-v1", out=tmp_path / "static", **settings).folder)

    with contextlib.ExitStack() as stack:
        loop = launch(Request.of("CartPole-v1", None, settings), Progress(), stack).loop
        loop.advance(20)
        loop._absorb = None  # A steady run needs no loop of unknown length.
        loop.advance(100)
        assert loop.state.updates == 22


@pytest.mark.parametrize("live", [{}, {"live": True, "pretraining_updates": 8}])
def test_logs_stored_on_the_host_and_learned_in_blocks_give_the_same_run(tmp_path, monkeypatch, live):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collect(fractile.train("CartPole-v1", **TINY).policy, "few-v0", 300)
    settings = TINY | live | {"dataset": "few-v0", "log_period_steps": 0, "held_out": 0}
    single = fractile.train("CartPole-v1", out=tmp_path / "single", **settings).folder
    for loop in (dataset_loop, pretraining):
        monkeypatch.setattr(loop, "block_length", lambda: 3)
    assert_same_arrays(single, fractile.train("CartPole-v1", out=tmp_path / "blocks", **settings).folder)


def test_a_random_key_in_the_state_moves_between_devices():
    key = jax.random.key(3)
    expected = jax.random.bits(key)
    assert jax.random.bits(dataset_loop._moved({"noise": key}, None)["noise"]) == expected


def test_a_gpus_update_has_no_loop_and_takes_no_sum_by_a_product():
    with contextlib.ExitStack() as stack:
        loop = launch(Request.of(Lamp(), None, SETTINGS | {"layer_norm": True}), Progress(), stack).loop
    traced = jax.jit(loop.agent.update).trace(loop.state)
    for platform, is_tuned in (("cpu", True), ("cuda", False)):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.while" in text) == is_tuned
        assert bool(re.search(r"dot_general.*-> tensor<\d+xf32>", text)) == is_tuned


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Two GPUs, of which the second has 100 MiB free."""
    script = 'case "$*" in *uuid*) printf "GPU-a\\nGPU-b\\n";; *GPU-b*|*:0B:*) echo 100;; *) echo 80000;; esac'
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv(gpus.VISIBLE, raising=False)


@pytest.mark.parametrize(("bus", "available"), [(b"0000:0A:00.0", 10**9 - 5), (b"0000:0B:00.0", 100 * 2**20 + 15)])
def test_the_memory_check_sees_what_others_hold_on_the_gpu_that_cuda_chose(driver, monkeypatch, bus, available):
    def tell_bus(text, size, device):
        text.value = bus

    stats = {"bytes_limit": 10**9, "bytes_in_use": 5, "pool_bytes": 20}
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(memory_stats=lambda: stats, local_hardware_id=0)])
    monkeypatch.setattr(
        ctypes, "CDLL", lambda _: SimpleNamespace(cuDeviceGet=lambda *_: 0, cuDeviceGetPCIBusId=tell_bus)
    )
    assert ram.available_bytes() == available


@pytest.mark.parametrize("site", [{}, {"XLA_CLIENT_MEM_FRACTION": "0.3"}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.3"}])
def test_a_share_of_a_gpu_is_set_by_one_name(monkeypatch, site):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    monkeypatch.setattr(os, "environ", dict(site))
    gpus.limit_share(0.45)
    assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == (0.3 if site else 0.45)


@pytest.fixture
def workers(monkeypatch):
    """Those that a sweep has started. Each ends its job at once."""
    started = []

    def start(cores, gpu):
        started.append(worker := mock.Mock(gpu=gpu, **{"result.return_value": []}))
        return worker

    monkeypatch.setattr(processes, "_Worker", start)
    monkeypatch.setattr(processes, "wait", lambda connections, _: connections)
    return started


def test_no_more_cells_are_checked_at_once_than_a_gpu_has_room_for(driver, workers):
    next(Processes(8, 1).run([Job("check", [], None)] * 8))
    assert sorted(worker.gpu for worker in workers) == ["GPU-a"] * 4 + ["GPU-b"]


@pytest.mark.parametrize(("on_gpu", "started", "ended"), [(True, 6, 4), (False, 2, 0)])
def test_no_idle_worker_keeps_a_gpus_memory(driver, workers, on_gpu, started, ended):
    pool = Processes(2, 1)
    list(pool.run([Job("check", [], None)] * 2))
    list(pool.run([Job("train", [], None, 10, on_gpu)] * 4, available_bytes=100))
    assert len(workers) == started and sum(worker.process.join.called for worker in workers) == ended


def test_a_sweeps_workers_take_the_gpus_in_turn(driver):
    np.testing.assert_array_equal(Processes(3, 1)._gpus, ["GPU-a", "GPU-b", "GPU-a"])


@pytest.mark.parametrize(("on_gpu", "at_once"), [(True, 2), (False, 1)])
def test_cells_in_the_hosts_memory_share_it_however_many_gpus_there_are(driver, workers, on_gpu, at_once):
    next(Processes(4, 1).run([Job("train", [], None, 60, on_gpu)] * 4, available_bytes=100))
    assert len(workers) == at_once
