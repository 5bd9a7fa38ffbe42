"""`fractile train --dry-run`."""

import tomllib
from pathlib import Path

from hardy import FIXTURES, copy_of

from fractile.cli.main import main


def test_it_gives_a_config_with_a_reason_for_each_departure_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = "train Pendulum-v1 --agent iqn --steps 5000 --env-kwargs g=5 --dry-run"
    assert main(words.split()) == 0 and not list(tmp_path.iterdir())
    text = capsys.readouterr().out
    reasons = {name: part.split("\n")[0] for part in text.split("\n\n") for name in tomllib.loads(part)}
    assert [reasons[name] for name in ("steps", "head", "critics", "warmup_steps", "gamma")] == [
        "# given",
        "# the preset iqn",
        "# the recipe, where factored = true",
        "# warm-up takes at most half of the run",
        "# the plain recipe",
    ]
    Path("all.toml").write_text(text)
    assert main(["train", "--config", "all.toml", "--dry-run"]) == 0
    assert tomllib.loads(capsys.readouterr().out) == tomllib.loads(text)


def test_it_shows_a_stored_runs_own_settings(tmp_path, capsys):
    assert main(["train", "--out", str(copy_of(FIXTURES / "pole", tmp_path)), "--steps", "99", "--dry-run"]) == 0
    text = capsys.readouterr().out
    assert "# stored in" in text and tomllib.loads(text)["steps"] == 99
