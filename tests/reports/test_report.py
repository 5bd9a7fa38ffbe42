import shutil
import sys

import pytest
from reports.picture_helpers import DIE, OWN_AGENT, Page, logged_run, return_rows, stored_run

from fractile.reports.page import report


def test_a_trained_tandem_gets_every_section(command, tandem_run, tmp_path):
    (tmp_path / "scores.csv").write_text("agent,env,mean,return_kind\nOld,CartPole,123,training\nNew,CartPole-v1,45,\n")
    assert command("report", tandem_run.folder, "--baseline", "scores.csv", "--best") == (0, "")
    page = Page(tmp_path / "report.html")
    counts = {"Evaluation return": 2, "Evaluation return by time": 1, "Training return": 1, "Disagreement": 1}
    counts |= {"Along an episode": 2, "Means": 2, "Quantiles": 1, "loss/fraction": 1, "loss/td": 1}
    assert {title: len(page.charts(title)) for title in counts} == counts
    for words in (
        "What the active learner predicts The best policy",
        "What the passive learner predicts",
        "It learns only the mean",
        "The fractions that FQF proposes",
        "The predictions include Munchausen's bonus",
        "rewards clipped to [-1, 1]",
        "A Old 123 training",
        "does not say whether B came from evaluation or from training",
    ):
        assert page.text.count(words) >= 1, words
    assert page.text.count("Munchausen's bonus") == 1
    evaluation, training = page.charts("Evaluation return")[0], page.charts("Training return")[0]
    assert [">A<" in evaluation, ">B<" in evaluation, ">A<" in training, ">B<" in training] == [
        False,
        True,
        True,
        False,
    ]


def test_a_stored_module_is_imported_only_when_it_is_given_again(command, die_run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "named_by_a_run.py").write_text("")
    config = shutil.copytree(die_run, tmp_path / "run") / "config.toml"
    config.write_text(config.read_text().replace(DIE, "named_by_a_run:Die-v0"))
    status, errors = command("report", "run")
    assert (status, "named_by_a_run" in sys.modules) == (0, False)
    assert "never imported" in errors
    assert "left out. This run's environment is 'named_by_a_run:Die-v0'" in Page(tmp_path / "report.html").text

    assert command("report", "run", "--env", DIE) == (0, "")
    text = Page(tmp_path / "report.html").text
    assert "2.5 predicted, on average" in text
    assert "100% fell in the predicted 10% to 90% 500 of 500 states checked" in text
    assert text.count("episode 1, step 0") == 1  # Its only state is shown once.


def test_runs_that_cannot_be_played_say_why(command, die_run, tmp_path):
    logged_run(tmp_path / "sweep/just begun", steps=5_000)
    logged_run(tmp_path / "sweep/under way", return_rows([3, 17.5]), steps=5_000, seed=1)
    config = shutil.copytree(die_run, tmp_path / "sweep/no id") / "config.toml"
    config.write_text(config.read_text().replace(DIE, ""))
    identity = shutil.copytree(die_run, tmp_path / "sweep/own torso") / "run.json"
    identity.write_text(identity.read_text().replace('"parts": {}', '"parts": {"torso": "Wide"}'))
    (logged_run(tmp_path / "sweep/broken") / "config.toml").write_text("steps = ")
    status, errors = command("report", "sweep", "--out", "new/folder/page.html")
    text = Page(tmp_path / "new/folder/page.html").text
    assert status == 0
    for reason in ("no checkpoint yet", "has no id", "torso = Wide", "not valid TOML"):
        assert reason in text and reason in errors
    for words in ("4 runs on 3 environments", "qrdqn 17.5 8.75 2 0 to 200", "unfinished: 200 of 5,000 steps"):
        assert words in text


def test_agent_and_env_go_to_the_runs_that_need_them(command, tmp_path):
    stored_run(tmp_path / "own", DIE, [7, 0, 0], OWN_AGENT, head="scalar")
    stored_run(tmp_path / "plain", "CartPole-v1", head="scalar", eval_max_steps=100)
    assert command("report", ".", "--env", DIE, "--agent", "reports.picture_helpers:OWN_AGENT") == (0, "")
    text = Page(tmp_path / "report.html").text
    assert "7 predicted, on average" in text
    assert "new episodes of CartPole-v1" in text


def test_of_many_runs_each_group_is_shown_in_detail_before_any_second_seed(command, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_DETAILED_RUNS", 3)
    monkeypatch.setattr(report, "MAX_CHARTED_ENVIRONMENTS", 1)
    for seed in range(4):
        for env, agent in [("Acrobot-v1", "dqn"), ("Acrobot-v1", "iqn"), ("CartPole-v1", "dqn")]:
            logged_run(tmp_path / f"{env}-{agent}-{seed}", return_rows([seed]), env=env, agent=agent, seed=seed)
    assert command("report", ".")[0] == 0
    page = Page(tmp_path / "report.html")
    assert page.text.count("· seed 0 ·") == page.text.count("· seed") == 3
    assert "3 are shown in detail" in page.text and "Report this one apart" in page.text
    assert len(page.charts("Evaluation return")) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "no such folder"),
        (["run", "--out", "run/config.toml"], "ends in .html"),
        (["run", "--out", "scores.csv", "--baseline", "scores.csv"], "ends in .html"),
        (["run", "--out", "run/../scores.html", "--baseline", "scores.html"], "would overwrite"),
        (["run", "--out", "scores.csv/page.html"], "Cannot write"),
        (["run", "--baseline", "absent.csv"], "Cannot read absent.csv"),
        (["run", "--env", "CartPole-v9"], "Did you mean CartPole-v1"),
        (["run", "--agent", "nowhere:agent"], "no module nowhere"),
        (["run", "--learner", "third"], "invalid choice"),
    ],
)
def test_a_mistake_stops_it_and_changes_no_file(command, tmp_path, words, message):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    logged_run(tmp_path / "run")
    for name in ("scores.csv", "scores.html"):
        (tmp_path / name).write_text("agent,env,mean\nA,CartPole,1\n")
    before = files()
    status, errors = command("report", *words)
    assert (status, files()) == (2, before)
    assert message in errors


def test_a_link_to_a_runs_file_is_not_written_through(command, tmp_path):
    config = logged_run(tmp_path / "run") / "config.toml"
    before = config.read_text()
    (tmp_path / "report.html").symlink_to(config)
    assert command("report", "run")[0] == 0
    assert config.read_text() == before
    assert "1 run on CartPole-v1" in Page(tmp_path / "report.html").text
