"""Every command tells the same truth about a damaged run folder."""

import shutil

import pytest
from hardy import FIXTURES, TINY, contents, copy_of

import fractile
from fractile.cli.main import main

COMMANDS = (["eval", "--episodes", "1"], ["report"], ["export"], ["watch", "--max-steps", "1"], ["train", "--out"])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    settings = TINY | {"steps": 80, "env_kwargs": {"max_episode_steps": 5}, "progress": False}
    return fractile.train("CartPole-v1", out=tmp_path_factory.mktemp("runs") / "whole", **settings).folder


@pytest.fixture
def told(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda command, run: (main([*command, str(run)]), capsys.readouterr().err)


@pytest.mark.filterwarnings("always")
def test_a_cut_log_is_named_by_every_command_and_after_the_run_has_gone_on(whole, told, tmp_path):
    run = copy_of(whole, tmp_path)
    log = (run / "metrics.jsonl").read_bytes()
    (run / "metrics.jsonl").write_bytes(log[: log.index(b'{"step": 60') + 30])
    words = "metrics.jsonl is damaged: its rows after step 40 and up to step 80 are missing"
    for command in (*COMMANDS, ["train", "--steps", "100", "--out"], COMMANDS[0]):
        status, said = told(command, run)
        assert status == 0 and words in said, command


@pytest.mark.parametrize("kept", [0, 0.5, "max_episode_steps"])
def test_a_cut_config_is_never_filled_in(whole, kept, told, tmp_path):
    for original in (whole, FIXTURES / "pole") if kept != "max_episode_steps" else (whole,):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        run = copy_of(original, tmp_path)
        text = (run / "config.toml").read_text()
        end = text.index(kept) if isinstance(kept, str) else text.rfind("\n", 0, int(kept * len(text))) + 1
        (run / "config.toml").write_text(text[:end])
        before = contents(run)
        for command in COMMANDS:
            status, said = told(command, run)
            assert status == 2 and "config.toml is damaged: it has lost" in said, command
        assert contents(run) == before


@pytest.mark.filterwarnings("always")
def test_a_lost_manifest_is_named_and_its_remedy_works(whole, told, tmp_path):
    run = copy_of(whole, tmp_path)
    (run / "checkpoint.json").unlink()
    spare = run / "checkpoints" / "first" / "checkpoint.json"
    for command in COMMANDS:
        assert (
            f"has lost its checkpoint.json, though its checkpoint is there. Copy {spare} into" in told(command, run)[1]
        )
    shutil.copy(spare, run)
    assert told(COMMANDS[0], run)[0] == 0


@pytest.mark.filterwarnings("error")
def test_a_policy_that_is_shared_without_its_log_is_whole(whole, tmp_path):
    run = copy_of(whole, tmp_path)
    for file in [run / "metrics.jsonl", *run.glob("checkpoints/*/*")]:
        if not file.name.startswith("policy-"):
            file.unlink()
    assert fractile.load(run).act([0, 0, 0, 0]) == fractile.load(whole).act([0, 0, 0, 0])
