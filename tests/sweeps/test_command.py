"""`fractile sweep` as a user runs it, with real processes and real Ray."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import tomli_w
from shipping_parts import SMALL

from fractile.cli.main import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads affinities and sends signals.")
needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed.")
SETTINGS = SMALL | {"env": "fated_world:Fated-v0", "warmup_steps": 20, "replay_capacity": 2_048, "eval_episodes": 1}
SETTINGS |= {"steps": 1_000, "steps_per_update": 4}
# A Ray client would otherwise look for this machine's outer address.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("fated_world.py"), tmp_path)
    for name, value in (LOOPBACK | {"HOME": str(tmp_path)}).items():  # Ray writes to the home folder.
        monkeypatch.setenv(name, value)


def write_grid(*fates, **settings):
    Path("grid.toml").write_text(
        tomli_w.dumps(SETTINGS | {"env_kwargs": [{"fate": fate} for fate in fates]} | settings)
    )


def start(*words):
    command = [sys.executable, "-m", "fractile", "sweep", "grid.toml", *words]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
    )


def sweep(*words):
    """The exit status, the table's words by the cell's fate, and standard error."""
    table, errors = (process := start(*words)).communicate()
    rows = [line.split() for line in table.splitlines() if "fate=" in line]
    return process.returncode, {row[0].split("fate=")[1].split("-")[0]: row[1:] for row in rows}, errors


def cell(fate):
    return Path(f"runs/grid/fated_world-Fated-v0-dqn-env_kwargs=fate={fate}-seed0")


def saved_step(fate):
    return json.loads((cell(fate) / "checkpoint.json").read_text())["standing"]["step"]


def logged_steps(fate):
    return [json.loads(line)["step"] for line in (cell(fate) / "metrics.jsonl").read_text().splitlines()]


def steps_taken(fate):
    return Path(f"{fate}.steps").stat().st_size


def stop_when_slow(process, stop):
    while not Path("slows.met").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    stop(process)
    errors = process.communicate()[1]
    assert "The same command goes on" in errors and "Traceback" not in errors
    assert 250 <= saved_step("slows") == steps_taken("slows") < 1_000
    assert [entry.name for entry in Path("runs/grid").iterdir()] == [cell("slows").name]
    return process.returncode


@pytest.mark.long
def test_failures_stop_no_other_cell_and_a_second_sweep_skips_or_resumes():
    write_grid("raises", "dies", "none", checkpoint_period_steps=200)
    status, table, errors = sweep("--processes", "2")
    assert status == 1 and table["none"] == ["finished", "1,000", "5"]
    assert " ".join(table["raises"]).startswith("failed RuntimeError: The [red]simulator[/red] broke")
    assert " ".join(table["dies"]).startswith("failed Its process was killed by signal 9")
    assert "fated_world.py" in errors and "[red]simulator" in errors
    cores = [Path(f"{fate}.met").read_text().split() for fate in ("raises", "dies")]
    assert [len(own) for own in cores] == [1, 1]
    assert len({own[0] for own in cores}) == min(2, len(os.sched_getaffinity(0)))

    untouched = steps_taken("none")
    status, table, _ = sweep("--processes", "1")
    assert status == 0 and {fate: row[0] for fate, row in table.items()} == {
        "raises": "finished",
        "dies": "finished",
        "none": "skipped",
    }
    assert steps_taken("none") == untouched and table["none"][1:] == ["1,000", "5"]
    assert steps_taken("dies") == untouched + 50  # Only what came after the checkpoint was played twice.
    assert logged_steps("dies") == logged_steps("none") == list(range(100, 1_001, 100))


def test_a_mistake_in_any_cell_starts_none():
    write_grid("none", risk=["mean", "cvar:0.5"])
    status, _, errors = sweep("--processes", "1")
    assert status == 2 and "1 of 2 cells cannot run" in errors and "Traceback" not in errors
    assert "risk=cvar-0.5-seed0: The risk measure cvar:0.5 needs a distribution" in errors
    assert not Path("runs/grid").exists() and not Path("none.steps").exists()


@pytest.mark.parametrize(
    ("stop", "status"),
    [(lambda process: os.killpg(process.pid, signal.SIGINT), 130), (subprocess.Popen.terminate, 143)],
    ids=["ctrl-c to all", "sigterm to the first"],
)
@pytest.mark.long
def test_a_signal_saves_the_running_cell_and_starts_no_other(stop, status):
    write_grid("slows", "none")
    assert stop_when_slow(start("--processes", "1"), stop) == status


@needs_ray
@pytest.mark.long
def test_on_local_ray_a_killed_workers_cell_resumes():
    write_grid("dies", checkpoint_period_steps=200)
    status, table, errors = sweep("--ray", "local", "--processes", "1")
    assert (status, table) == (0, {"dies": ["finished", "1,000", "5"]}), errors
    assert steps_taken("dies") == 1_000 + 50 + 5  # The last 5 are the evaluation's.
    assert logged_steps("dies") == list(range(100, 1_001, 100))


CLUSTER = """
import json, sys, psutil
from fractile.sweeps.cluster import start_local_ray
address = start_local_ray(1).get_runtime_context().gcs_address
commands = [" ".join(child.cmdline()[:3]) for child in psutil.Process().children()]
print(json.dumps([address, commands]), flush=True)
sys.stdin.read()
"""


@needs_ray
@pytest.mark.long
def test_a_cluster_is_joined_by_its_address_and_ctrl_c_saves_there(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")  # The cluster makes one, in the home folder that both have.
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path.parent}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **options) as cluster:
        address, commands = json.loads(cluster.stdout.readline())
        assert address.startswith("127.0.0.1:") and any("gcs_server" in command for command in commands)
        assert not any("dashboard.py" in command for command in commands)  # It would ask which cloud this is.
        write_grid("slows")
        assert stop_when_slow(start("--ray", address), lambda process: os.killpg(process.pid, signal.SIGINT)) == 130


@needs_ray
def test_an_address_where_nothing_listens_is_refused_at_once():
    write_grid("none")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, _, errors = sweep("--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert status == 2 and "Cannot join a Ray cluster" in errors


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--processes 0", "--processes must be at least 1"),
        ("--cpus 9999", "this process may use"),
        ("--gpus 1", "Add --ray local"),
        ("--out grid.toml", "Cannot write to grid.toml"),
    ],
)
def test_flags_that_cannot_work_are_refused(capsys, words, message):
    write_grid("none")
    assert main(["sweep", "grid.toml", *words.split()]) == 2
    assert message in capsys.readouterr().err
