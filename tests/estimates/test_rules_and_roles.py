"""What a rule is shown and may answer, the roles that only an estimate reads, and the command."""

import json
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from reports.picture_helpers import Page

import fractile
from fractile import FractileError
from fractile.cli.main import main

TINY = {"steps": 1_500, "hidden": [16], "quantiles": 4, "batch_size": 32, "learning_rate": 5e-3, "progress": False}


def mailings(rows=1_200, seed=0):
    generator = np.random.default_rng(seed)
    columns = {"Share": generator.choice([0.1, 0.3, np.nan], rows), "visits": generator.integers(5, size=rows)}
    columns |= {"region": generator.choice(["north", "south", None], rows), "member": generator.random(rows) < 0.5}
    frame = pd.DataFrame(columns | {"action": generator.choice(["mail", "none"], rows)})
    return frame.assign(reward=(frame["action"] == "mail") + generator.normal(0, 0.2, rows))


def test_a_rule_sees_each_row_as_the_table_had_it():
    frame, rows = mailings().assign(may="mail|none", site=np.arange(1_200) % 3), []
    fractile.import_table(frame, "log-v0", episode="none", allowed="may", adjust="site")

    class Rule:
        def act(self, row):
            rows.append(row)
            return " Mail" if row["share"] == 0.3 else "none"

    found = fractile.estimate(Rule(), "log-v0")
    assert found.mean == pytest.approx((frame["Share"] == 0.3).mean(), abs=0.03)
    seen = frame[["member", "region", "Share", "visits"]].assign(may=[["mail", "none"]] * len(frame))
    assert [row.member == "Yes" for row in rows] == [row["member"] != "no" for row in rows] == list(frame["member"])
    pd.testing.assert_frame_equal(pd.DataFrame(rows).astype({"member": bool}), seen)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda row: "mial", "never did 'mial'.*Did you mean mail"),
        (lambda row: None, "gave None"),
        (lambda row: row["reward"], "reads the column 'reward', and a row has member, region"),
        ("runs/first", "a policy, as fractile.load gives it, or a rule"),
    ],
)
def test_a_wrong_rule_is_refused_by_name(rule, message):
    fractile.import_table(mailings(), "log-v0", episode="none")
    with pytest.raises(FractileError, match=message):
        fractile.estimate(rule, "log-v0")


def test_a_rule_on_an_environments_logs_sees_its_own_spaces():
    space = spaces.Dict({"cue": spaces.Discrete(2, start=3), "view": spaces.Box(0, 255, (12, 12, 3), np.uint8)})
    generator, buffers = np.random.default_rng(0), []
    for _ in range(40):
        obs = {
            "cue": generator.integers(3, 5, 11),
            "view": generator.integers(255, size=(11, 12, 12, 3), dtype=np.uint8),
        }
        actions, ends = generator.integers(3, 5, 10), np.arange(10) == 9
        rewards = 1.0 * (actions == obs["cue"][:-1])
        buffers.append(EpisodeBuffer(None, None, None, obs, actions, rewards, ends, ends & False, {}))
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers(
            "cue-v0",
            buffers,
            observation_space=space,
            action_space=gym.spaces.Discrete(2, start=3),
            jpeg_encoding=False,
        )
    found = fractile.estimate(lambda obs: obs["cue"] if space.contains(obs) else None, "cue-v0")
    assert found.interval == pytest.approx((10, 10), abs=0.05) and not found.problems


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({"p": 0}, {"propensity": "p"}, "row 0.*'p'.*above 0 and at most 1"),
        ({"p": 50}, {"propensity": "p"}, "above 0 and at most 1"),
        ({"propensity": 0.5}, {}, "--propensity propensity"),
        ({"date": "2024-01-01"}, {}, "--adjust date"),
        ({"episode": np.arange(1_200) // 4, "left": np.arange(1_200) % 8 == 3}, {"episode": None}, "--terminated left"),
        ({}, {"adjust": "reward"}, "another role"),
        ({}, {"cluster": "region"}, "the value is missing"),
        ({"episode": np.arange(1_200) // 4}, {"episode": "episode", "cluster": "visits"}, "--adjust visits"),
    ],
)
def test_a_role_that_does_not_fit_is_refused(change, roles, message):
    with pytest.raises(FractileError, match=f"(?i){message}"):
        fractile.import_table(mailings().assign(**change), "log-v0", **{"episode": "none"} | roles)


@pytest.mark.long
def test_the_command_line_from_a_file_to_a_report(capsys, monkeypatch):
    frame = mailings().assign(chance="50%", shop=np.arange(1_200) // 20, date="2024-05-01")
    frame.to_csv("log.csv", index=False)
    roles = "--episode none --propensity chance --cluster shop --adjust date"
    assert main(f"import log.csv --dataset log-v0 {roles}".split()) == 0
    assert "60 clusters" in capsys.readouterr().out
    Path("my_rules.py").write_text("def mail(row): return 'mail'\ndef rest(row): return 'none'\n")
    monkeypatch.syspath_prepend(Path.cwd())
    rules = "--rule my_rules:mail --against my_rules:rest"
    assert main(f"estimate {rules} --dataset log-v0 --json".split()) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["gain_interval"] == pytest.approx([1, 1], abs=0.05) and abs(printed["against"]["mean"]) < 0.05

    policy = fractile.train(dataset="log-v0", out="run", **TINY).policy
    assert policy.act(frame.drop(columns=["chance", "shop", "date"]).iloc[0]) == "mail"
    assert main(["estimate", "run", "--against", "my_rules:rest"]) == 0
    assert "The policy's mean is higher than the rule's" in capsys.readouterr().out
    assert main(["report", "run"]) == 0
    assert all(f"Always {name}" in Page(Path("report.html")).text for name in ("mail", "none"))
    for words in ("estimate", "estimate run --rule my_rules:mail", "estimate --rule my_rules:mial --dataset log-v0"):
        assert main(words.split()) == 2

    later = mailings(seed=1)
    later.loc[0, "region"], later.loc[1, "visits"] = "east", np.nan
    fractile.import_table(later, "later-v0", episode="none")
    found = fractile.estimate(policy, "later-v0")
    assert found.episodes == 1_198 and "left out" in found.corrections[0] and found.mean == pytest.approx(1, abs=0.05)
    later.loc[:100, "region"] = "east"
    fractile.import_table(later, "eastern-v0", episode="none")
    with pytest.warns(UserWarning, match="8% of the episodes have a category"):
        fractile.estimate(policy, "eastern-v0")
