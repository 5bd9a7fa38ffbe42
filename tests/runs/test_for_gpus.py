"""What is done for a GPU, as far as a CPU can check it."""

import contextlib
import os
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from fixtures.make_runs import Lamp
from hardy import TINY, assert_same_arrays

import fractile
from fractile.sweeps import processes
from fractile.sweeps.jobs import Job
from fractile.sweeps.processes import Processes
from fractile.system import gpus, ram
from fractile.training.launch import launch
from fractile.training.loops import compiled_loop
from fractile.training.progress import Progress
from fractile.training.request import Request

SETTINGS = TINY | {"envs": 4, "steps_per_update": 2, "warmup_steps": 10, "torso": "mlp", "log_period_steps": 0}


def test_blocks_of_steps_give_the_same_run(tmp_path, monkeypatch):
    single = fractile.train(Lamp(), out=tmp_path / "single", **SETTINGS).folder
    monkeypatch.setattr(compiled_loop, "steps_per_block", lambda: 3)
    monkeypatch.setattr("fractile.training.trainer._CHUNK_SECONDS", 1e9)
    assert_same_arrays(single, fractile.train(Lamp(), out=tmp_path / "blocks", **SETTINGS).folder)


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
    script = 'case "$*" in *uuid*) printf "GPU-a\\nGPU-b\\n";; *GPU-b*) echo 100;; *) echo 80000;; esac'
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv(gpus.VISIBLE, raising=False)


def test_the_memory_check_sees_what_other_processes_hold(driver, monkeypatch):
    stats = {"bytes_limit": 10**9, "bytes_in_use": 5, "pool_bytes": 20}
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(memory_stats=lambda: stats)])
    assert ram.available_bytes() == 10**9 - 5
    monkeypatch.setenv(gpus.VISIBLE, "GPU-b")
    assert ram.available_bytes() == 100 * 2**20 + 15


def test_a_sweeps_workers_take_the_gpus_in_turn(driver):
    np.testing.assert_array_equal(Processes(3, 1)._gpus, ["GPU-a", "GPU-b", "GPU-a"])


@pytest.mark.parametrize(("on_gpu", "at_once"), [(True, 2), (False, 1)])
def test_cells_in_the_hosts_memory_share_it_however_many_gpus_there_are(driver, monkeypatch, on_gpu, at_once):
    begun, alive = [], SimpleNamespace(is_alive=lambda: True)
    worker = SimpleNamespace(begin=begun.append, process=alive, connection=None)
    monkeypatch.setattr(processes, "_Worker", lambda *_: worker)
    monkeypatch.setattr(processes, "wait", lambda *_: [])
    next(Processes(4, 1).run([Job("train", [], None, 60, on_gpu)] * 4, available_bytes=100))
    assert len(begun) == at_once
