"""An environment with a text in its observation, a wrapper, figures of its own and named actions, by command line."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hardy import TINY, flags, log_without_timings

import fractile
from fractile.cli.main import main

ENV, WRAPPED = "envs.desk:Desk-v0", ["--wrappers", "envs.desk:tripled"]
SETTINGS = TINY | {"steps": 600, "learning_rate": 0.03, "epsilon_decay_steps": 100, "eval_episodes": 4}
SETTINGS |= {"eval_period_steps": 100, "ignore_obs": "notes.memo", "info_keys": "cost", "stop_at_return": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "desk"
    assert main(["train", ENV, *WRAPPED, "--out", str(folder), *flags(SETTINGS)]) == 0
    return folder


def test_it_stops_at_the_score_and_logs_the_environments_figures(run, capsys, tmp_path):
    last = log_without_timings(run)[-1]
    assert last["step"] < 600 and (last["eval/return"], last["eval/is_success"]) == (3, 1)
    assert last["train/is_success"] == pytest.approx(last["train/return"] / 3)
    assert 0 < last["train/cost"] < 1 and last["eval/return_low"] == last["eval/return_high"] == 3
    copy = str(shutil.copytree(run, tmp_path / "copy"))
    assert main(["train", ENV, "--out", copy]) == 2
    assert "never imported" in capsys.readouterr().err
    assert main(["train", ENV, *WRAPPED, "--out", copy]) == 0
    printed = capsys.readouterr()
    assert "reached stop_at_return" in printed.err and log_without_timings(Path(copy))[-1] == last
    assert "episodes (95% interval: 3 to 3)" in printed.out
    assert main(["train", ENV, *WRAPPED, "--out", copy, "--stop-at-return", "inf", "--stop-patience", "2"]) == 0
    assert "2 evaluations in a row did not beat 3" in capsys.readouterr().err
    assert log_without_timings(Path(copy))[-1]["step"] == last["step"] + 200


def test_eval_needs_the_wrappers_again_and_names_the_actions(run, capsys):
    assert main(["eval", str(run), "--env", ENV]) == 2
    assert "--wrappers" in capsys.readouterr().err
    assert main(["eval", str(run), "--env", ENV, *WRAPPED]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("interval of the mean: 3 to 3", "Mean is_success: 1", "$buy$ <b> (1)"))
    assert main(["eval", str(run), "--env", ENV, "--wrappers", "--json", "--epsilon", "1"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["interval"][0] < result["mean"] == result["infos"]["is_success"] < result["interval"][1]
    assert (result["quantiles"]["0.9"], result["cvar"]["0.1"]) == (1, 0)


def test_the_policy_takes_the_whole_observation_and_survives_pickling(run):
    policy = pickle.loads(pickle.dumps(fractile.load(run)))
    assert [policy.act({"level": level, "notes": {"memo": "any", "day": 0}}) for level in (0, 1)] == [0, 1]


def test_the_report_the_gif_and_a_dataset_take_it_too(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    given = [str(run), "--env", ENV, *WRAPPED]
    assert (
        main(["report", *given])
        == main(["watch", *given])
        == main(["collect", *given, "--steps", "9", "--dataset", "d-v0"])
        == 0
    )
    said, page = capsys.readouterr(), (tmp_path / "report.html").read_text()
    assert "left out" not in said.err and "Mean return 3 over" in said.out
    assert "Standard deviation of the return" in page and "$buy$ <b>" not in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([ENV, "--ignore-obs", "notes.meme"], "Did you mean notes.memo?"),
        (["CartPole-v1", "--ignore-obs", "mission"], "not a Dict"),
        (["CartPole-v1", "--wrappers", "gymnasium.wrappers:TimeLimit"], "missing a required argument"),
        (["CartPole-v1", "--wrappers", "FlattenObservation"], "module:name"),
        (["MinAtar/Breakout-v0", *WRAPPED], "given by a Gymnasium id"),
        (["CartPole-v1", "--action-names", "left,stay,right"], "3 names, and there are 2 actions"),
        (["CartPole-v1", "--stop-patience", "3", "--eval-episodes", "0"], "eval_episodes"),
        (["CartPole-v1", "--info-keys", "length"], "uses that name already"),
        (["CartPole-v1", "--steps", "100.000"], "Write 100 or 100000"),
        (["CartPole-v1", "--learning-rate", "0,001"], "0,001 has a comma"),
        (["Pytest-Maze-v0"], "Did you mean pytest:Pytest-Maze-v0?"),
    ],
)
def test_mistakes_name_their_cause(words, message, capsys, tmp_path):
    assert main(["train", *words, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("steps = 100.000", "ambiguous"),
        ("learning_rate = 0,001  # slow\r", "0,001 has a comma"),
        ("steps = 1.000.000", "Write 1000000"),
        ("steps = 100 000", "Write 100000"),
    ],
)
def test_a_number_in_another_countrys_style_is_named(line, message, capsys, tmp_path):
    (tmp_path / "settings.toml").write_text(f'gamma = 1.000\nhidden = [64,128]\nenv = "CartPole-v1"\n{line}\n')
    for command in (["train", "--config"], ["sweep"]):
        assert main([*command, str(tmp_path / "settings.toml"), "--out", str(tmp_path / "run")]) == 2
        assert message in capsys.readouterr().err


def test_a_reader_that_leaves_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "fractile", "agents"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
