"""Other people's tools and environments. `.ci/others` installs them. Without its package, a test is skipped."""

import runpy
from pathlib import Path

import pytest
from hardy import log_without_timings

from fractile.cli.main import main

SHORT = {"steps": 1_500, "hidden": [16], "envs": 4, "eval_episodes": 2}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
    }.items():
        monkeypatch.setenv(name, value)


def example(package):
    pytest.importorskip(package)
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"with_{package}.py"))["main"]


def test_optuna_prunes_a_trial_before_its_end():
    trials = example("optuna")(trials=5, **SHORT).trials
    pruned = [trial for trial in trials if trial.state.name == "PRUNED"]
    assert pruned and min(trial.last_step for trial in pruned) < trials[0].last_step


def test_mlflow_gets_every_row():
    run, run_id = example("mlflow")(**SHORT)
    history = pytest.importorskip("mlflow").MlflowClient().get_metric_history(run_id, "updates")
    assert run.steps == 1_500 and sorted(point.step for point in history) == [row["step"] for row in run.metrics]


def test_wandb_gets_the_last_row():
    run, summary = example("wandb")(**SHORT)
    assert summary["eval/return"] == run.metrics[-1]["eval/return"]


@pytest.mark.long
@pytest.mark.parametrize(
    "words",
    [
        "minigrid:MiniGrid-Empty-5x5-v0 --ignore-obs mission",
        "highway_env:highway-fast-v0 --info-keys crashed",
        "popgym:popgym-RepeatPreviousEasy-v0",
    ],
)
def test_a_third_partys_environment_trains_from_one_command(words):
    pytest.importorskip(words.partition(":")[0])
    short = "--steps 64 --envs 1 --hidden 8 --eval-episodes 1 --eval-period-steps 0 --out run"
    assert main(["train", *words.split(), *short.split()]) == 0
    assert log_without_timings(Path("run"))[-1].keys() >= {"eval/return", "loss/total"}
