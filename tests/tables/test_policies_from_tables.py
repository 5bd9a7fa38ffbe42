"""From a table to a policy that answers by name, and to an estimate that exact values confirm."""

import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from learning.tiny_runs import checkpoint_arrays, differing
from reports.picture_helpers import HOSTILE, Page

import fractile
from benchmarks.tasks.logged_tasks import TASKS
from fractile.cli.main import main
from fractile.errors import FractileWarning
from fractile.offline.datasets.held_out import held_out_episodes
from fractile.sweeps.grid import read_grid

ROOT = Path(__file__).parents[2]

SHOP = TASKS["Shop"]
SMALL = {"steps": 4_000, "hidden": [32, 32], "quantiles": 8, "batch_size": 64, "learning_rate": 5e-3, "progress": False}

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(folder / "datasets"))
        fractile.import_table(SHOP.logs(6_000, 0), "shop-v0")
        return fractile.train(dataset="shop-v0", out=folder / "run", **SMALL)


@pytest.fixture
def shop_logs(shop, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(shop.folder.parent / "datasets"))


def test_the_guide_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    importlib.import_module("stall_log").main(seasons=200)
    commands = re.findall(
        r"^fractile (.*)", (ROOT / "docs/guides/tables.md").read_text("utf-8").split("```sh")[1], re.MULTILINE
    )[:4]
    for words in (shlex.split(command, comments=True) for command in commands):
        assert main(words + ["--steps", "1000", "--hidden", "8"] * (words[0] == "train")) == 0
    assert "policy, estimated" in capsys.readouterr().out
    session = onnxruntime.InferenceSession("stall.onnx")
    (names,) = session.run(["action_name"], {"obs.day": np.float32([3]), "obs.crates": np.float32([1])})
    assert names[0] == fractile.load("runs/stall-log").act({"day": 3, "crates": 1})


def test_rows_are_read_by_name(shop):
    policy, frame = fractile.load(shop.folder), SHOP.logs(40, 1)
    actions = [
        policy.act({" Region": row.region, "STOCK": str(row.stock), "day": row.day}) for row in frame.itertuples()
    ]
    assert len(set(actions)) > 1 and set(actions) <= set(SHOP.actions) and type(actions[0]) is str
    for rows in (frame[frame.columns[::-1]], frame.to_dict("records"), list(frame.itertuples()), pa.table(frame)):
        assert policy.act(rows).tolist() == actions
    assert policy.act(frame.iloc[3]) == policy.actor().act(frame.iloc[3]) == actions[3]
    for wrong, message in [
        (frame.drop(columns="stock"), "column 'stock' is needed"),
        (frame.assign(region="nort"), "'region' has 'nort', which the policy never saw. Did you mean north"),
        (frame.assign(day=np.nan), "'day' is missing"),
        ([1, 0, 2], "by name"),
    ]:
        with pytest.raises(fractile.FractileError, match=message):
            policy.act(wrong)


def test_the_names_travel_in_the_onnx_file(shop):
    assert main(["export", str(shop.folder)]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    south = json.loads(session.get_modelmeta().custom_metadata_map["categories"])["obs.region"].index("south")
    feed = {"obs.day": np.float32([2, 2]), "obs.stock": np.float32([0, 8]), "obs.region": np.array([south] * 2)}
    expected = shop.policy.act({"day": [2, 2], "stock": [0, 8], "region": ["south"] * 2})
    assert session.run(["action_name"], feed)[0].tolist() == expected.tolist()


@pytest.mark.filterwarnings("error::fractile.errors.FractileWarning")
def test_the_policy_beats_the_logs_and_the_estimate_holds_the_truth(shop, shop_logs):
    (values, chances), logged = SHOP.returns_of(shop.policy.act), np.dot(*SHOP.logged_returns())
    # With a third of these rows, the interval's width ranges from 17 to 40 with the policy's seed and rounding.
    fractile.import_table(SHOP.logs(45_000, 1), "fresh-v0")
    own, fresh = (fractile.estimate(shop.policy, dataset) for dataset in ("shop-v0", "fresh-v0"))
    assert values @ chances > logged + 10 and (own.episodes, fresh.episodes) == (149, 4_500)
    for estimate in (own, fresh):
        assert estimate.interval[0] < values @ chances < estimate.interval[1] and estimate.unsupported < 0.02
        assert estimate.returns.mean() == pytest.approx(estimate.mean, abs=0.1)
    assert (
        np.ptp(fresh.interval) < 30 and fresh.gain_interval[0] > 0 and fresh.logged_mean == pytest.approx(logged, abs=4)
    )
    levels = [0.1, 0.25, 0.75, 0.9]
    np.testing.assert_allclose(fresh.quantiles(levels), values[np.searchsorted(np.cumsum(chances), levels)], atol=20)
    assert fractile.estimate(shop.policy, "fresh-v0", gamma=0).mean < 15


def test_a_rule_that_never_varies_supports_no_other_policy(shop, capsys):
    fractile.import_table(SHOP.logs(3_000, 2, noise=0), "sure-v0")  # It has only two of the five actions.
    with pytest.warns(FractileWarning, match="cannot support"):
        estimate = fractile.estimate(shop.policy, "sure-v0")
    assert estimate.unsupported == pytest.approx(estimate.departures, abs=0.1) and estimate.unsupported > 0.3
    assert main(["estimate", str(shop.folder), "--dataset", "sure-v0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["problems"] == list(estimate.problems)


def test_a_policy_for_the_episodes_risk_has_its_own_tail_estimated():
    generator = np.random.default_rng(0)
    first, gambles, wins = generator.random((3, 2_000)) < [[0.75], [0.5], [0.75]]
    rewards, actions = (
        np.stack([8 * first, gambles * (14 * wins - 6)], axis=1),
        np.stack([gambles[::-1], gambles], axis=1),
    )
    frame = {
        "episode": np.arange(4_000) // 2,
        "round": np.arange(4_000) % 2,
        "action": actions.ravel(),
        "reward": rewards.ravel(),
    }
    fractile.import_table(frame, "catch-v0")
    policy = fractile.train(dataset="catch-v0", episode_risk="cvar:0.25", **SMALL).policy
    assert fractile.estimate(policy, "catch-v0").cvar(0.25) == pytest.approx(4.5, abs=0.7)  # Blind policies get 0.
    assert fractile.estimate(policy, "catch-v0", episode_risk="cvar:1").mean == pytest.approx(10.5, abs=0.5)


def test_a_sweep_needs_no_environment():
    Path("grid.toml").write_text('dataset = "shop-v0"\ncql = [0.2, 2]\n')
    assert [cell.settings["cql"] for cell in read_grid(Path("grid.toml"))] == [0.2, 2]


def test_logs_of_the_policy_itself_give_their_own_mean(shop):
    frame = SHOP.logs(1_000, 3)
    frame["action"], frame["terminated"] = shop.policy.act(frame), (frame["day"] == 9) & (frame["episode"] > 10)
    fractile.import_table(frame[(frame["episode"] > 10) | (frame["day"] < 5)], "own-v0")
    estimate = fractile.estimate(shop.policy, "own-v0")
    assert (estimate.departures, estimate.gamma) == (0, 1) and estimate.mean == pytest.approx(
        estimate.logged_mean, abs=2
    )
    # The ten episodes that stop half-way are completed, and not counted as poor ones.
    assert (
        estimate.logged_returns[:10].mean()
        > 1.5 * frame[(frame["episode"] <= 10) & (frame["day"] < 4)]["reward"].sum() / 10
    )


def test_held_out_episodes_are_not_learned_from_and_the_run_resumes_without_its_dataset(shop):
    replays = checkpoint_arrays(shop.folder)
    returns = SHOP.logs(6_000, 0).groupby("episode")["reward"].sum()
    held = held_out_episodes(len(returns), 0.25)
    assert [replays[f"replay-{name}-0"]["reward"].sum() for name in ("held_out", "active")] == [
        returns[held].sum(),
        returns[~held].sum(),
    ]
    copy = shutil.copytree(shop.folder, "copy")
    assert fractile.train(out=copy, steps=4_100, progress=False).steps == 4_100
    assert not differing(checkpoint_arrays(Path(copy))["replay-held_out-0"], replays["replay-held_out-0"])
    with pytest.raises(fractile.FractileError, match="fractile estimate"):
        fractile.evaluate(shop.policy)


def test_a_run_stops_once_it_learns_noise_by_heart_and_the_page_keeps_text_as_text():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(400, 7)), columns=[*"abcdef", "reward"])
    frame["action"], frame[HOSTILE] = generator.choice([HOSTILE, "=1+1"], 400), generator.choice([HOSTILE, "b"], 400)
    fractile.import_table(frame, "noise-v0", episode="none")
    run = fractile.train(dataset="noise-v0", out="run", episode_risk="cvar:0.5", **SMALL)
    assert "by heart" in run.stopped and run.steps < 2_000
    assert main(["report", "run"]) == 0
    page = Page(Path("report.html"))
    assert page.charts("The logs") and page.charts("The policy, estimated") and "script" not in page.tags
    assert f"=1+1 {HOSTILE}" in page.text and "stopped at" in page.text
