"""Tables as they come: with gaps, time limits, stray quotes, odd types and columns from after the decision."""

import errno
import os
import subprocess
import sys
import uuid
from pathlib import Path

import filelock
import minari
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from table_files import imported, lines

import fractile
from fractile.cli.main import main

SMALL = {"steps": 3_000, "hidden": [16], "quantiles": 4, "batch_size": 64, "learning_rate": 0.01, "progress": False}


def random_rows(count, **columns):
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=count), "action": rng.choice(["a", "b"], count), "reward": rng.normal(size=count)}
    return pd.DataFrame(rows | columns)


@pytest.mark.long
def test_that_a_value_is_missing_is_seen_in_training_act_and_onnx():
    """The right action is b where exactly one of three columns is missing. A missing lab is not an average one."""
    rng, count = np.random.default_rng(0), 3_000
    gap = rng.integers(6, size=count)
    frame = random_rows(count, lab=np.where(gap == 0, np.nan, rng.normal(400, 1, count).round()))
    frame["ward"] = np.where(gap == 1, None, rng.choice(["east", "west"], count))
    frame["fever"] = pd.array(np.where(gap == 2, None, rng.random(count) < 0.5), "boolean")
    frame["reward"] = ((frame["action"] == "b") == (gap < 3)) + rng.normal(0, 0.01, count)
    frame.to_csv("log.csv", index=False)
    result = fractile.import_table("log.csv", "labs-v0", episode="none")
    assert result.steps == count and f"{np.mean(gap == 0):.1%} missing" in str(result)

    policy, right = fractile.train(dataset="labs-v0", out="run", **SMALL).policy, np.where(gap < 3, "b", "a")
    for rows in (frame, pd.read_csv("log.csv"), pa.table(frame)):
        assert (policy.act(rows) == right).all()
    assert policy.act({"x": 0, "lab": None, "ward": "east", "fever": True}) == "b"
    assert fractile.estimate(policy, "labs-v0").mean == pytest.approx(1, abs=0.1)
    assert main(["report", "run"]) == 0
    with pytest.raises(fractile.FractileError, match="'x' is missing, and none was"):
        policy.act(frame.assign(x=np.nan))

    assert main(["export", "run", "--no-action-names"]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    wards = pd.read_json("policy.onnx.json", typ="series")["categories"]["obs.ward"]
    feed = {f"obs.{name}": frame[name].to_numpy(np.float32, na_value=np.nan) for name in ("x", "lab", "fever")}
    feed["obs.ward"] = frame["ward"].fillna("").map(wards.index).to_numpy(np.int64)
    assert (session.run(["action"], feed)[0] == (gap < 3)).all()
    assert not any("string" in output.type for output in session.get_outputs())


def test_dropping_unknown_rewards_does_not_favour_short_episodes():
    lengths = np.random.default_rng(0).geometric(0.1, 2_000)
    frame = random_rows(lengths.sum(), episode=np.repeat(np.arange(2_000), lengths), reward=1.0)
    frame.loc[np.random.default_rng(1).random(len(frame)) < 0.05, "reward"] = np.nan
    frame["terminated"] = frame["episode"].diff(-1) != 0
    result = fractile.import_table(frame, "log-v0", drop_incomplete=True)
    assert result.mean_return == pytest.approx(lengths.mean(), rel=0.06) and "rows are left out" in str(result)


def ends_of(content, **options):
    """Each episode's rewards, and whether it terminated."""
    return [(rewards, terminations[-1]) for _, _, rewards, terminations, _ in imported(content, **options)[1]]


def test_episodes_end_as_logs_mark_them():
    flat = lines("x,action,reward,terminated,truncated", "1,a,1,,", "2,b,2,,1", "3,a,3,,", "4,b,4,1,", "5,a,5,1,1")
    assert ends_of(flat) == [([1], False), ([3, 4], True), ([5], True)]
    running = lines("episode,x,action,reward", "1,1,a,1", "1,2,b,2", "1,3,,", "2,1,a,3", "2,2,b,", "3,1,b,4")
    assert ends_of(running) == [([1, 2], False), ([3], False), ([4], True)]
    final_state = lines("episode,x,action,reward,terminated", "1,1,a,1,0", "1,2,b,2,0", "1,9,,,1")
    assert imported(final_state)[1] == [([[1], [2], [9]], [0, 1], [1, 2], [False, True], [False, False])]


def test_episode_numbers_that_start_again():
    month = random_rows(40, episode=np.arange(40) // 4, day=np.arange(40) % 4, reward=1.0)
    with pytest.raises(fractile.FractileError, match=r"row 40, column 'day': it starts again.*--order none"):
        imported(pd.concat([month, month]))
    assert imported(pd.concat([month, month]), order="none")[0].mean_return == 8
    month["terminated"] = month["day"] == 3
    assert ends_of(pd.concat([month, month])) == [([1] * 4, True)] * 20


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("strays", [[3], [3, 9]])
def test_a_stray_quote_drops_no_rows(separator, strays):
    rows = [f"{row},{'ab'[row % 2]},{row % 5},{chr(34) * (row in strays)}wide" for row in range(12)]
    content = lines("x,action,reward,note", *rows).replace(",", separator)
    assert imported(content, episode="none", ignore="note")[0].steps == 12


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-31 12:30 AM", "2024-01-31 9:00 AM", "2024-01-31 12:30 PM", "2024-01-31 1:00 PM"],
        ["12/31/2023 11:00 PM", "1/2/2024 9:00 AM", "1/2/2024 1:00 PM", "2/1/2024 1:00 AM"],
        ["31/12/99", "2/1/00", "1/2/00", "10/2/00"],
        ["9 Dec 2023", "10 Dec 2023", "1 Jan 2024", "1 April 2024"],
        ["2024-10-27T02:30+02:00", "2024-10-27T02:15+01:00", "2024-10-27T01:30Z", "2024-10-26T22:00-0500"],
        pd.date_range("2024-10-27 00:20", periods=4, freq="25min", tz="UTC").tz_convert("Europe/Berlin"),
    ],
)
def test_times_sort_as_instants(times):
    frame = random_rows(4, episode=1, action=[0, 1, 0, 1], reward=[1, 2, 3, 4], when=times)
    assert ends_of(frame.iloc[[2, 0, 3, 1]], order="when") == [([1, 2, 3, 4], True)]


def test_a_frames_own_types_keep_their_meaning():
    frame = random_rows(4, action=np.float32([0.1, 0.2] * 2), wait=pd.to_timedelta([1, 2, 5, 600], "min"))
    frame["store"], frame["band"] = pd.Categorical([7, 9, 7, 7]), pd.cut(frame["x"], 2)
    frame["postcode"], frame["city"] = ["01234", "75001"] * 2, ["Orl\u00e9ans", "Orle\u0301ans", "Lyon", "Lyon"]
    table = pa.table(frame).append_column("episode", pa.array([uuid.UUID(int=2**127 + 200).bytes] * 4, pa.uuid()))
    result, _ = imported(table, cost="wait", ignore="reward")
    assert result.mean_return == -608 * 60 and "seconds" in str(result) and list(result.actions) == [0.1, 0.2]
    assert result.columns == dict.fromkeys(["band", "city", "postcode", "store"], "category") | {"x": "number"}
    assert "2 kinds: Lyon, Orléans" in str(result)


@pytest.mark.long
def test_a_policy_takes_what_pandas_reads_of_its_own_file():
    frame = random_rows(60, code=["007", "012"] * 30, share=["28%", "3%", "50%"] * 20, region=["NA", "EU"] * 30)
    frame.to_csv("log.csv", index=False)
    fractile.import_table("log.csv", "log-v0", episode="none")
    policy = fractile.train(dataset="log-v0", **SMALL | {"steps": 40}).policy
    clean = frame.assign(share=[0.28, 0.03, 0.5] * 20)
    np.testing.assert_array_equal(policy.q_values(pd.read_csv("log.csv")), policy.q_values(clean))


def shop(count=600):
    """Stock, orders that arrive two days later, and noisy sales."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(count) // 10, "action": rng.choice([0, 5], count, p=[0.3, 0.7])})
    frame["stock"], frame["sales"] = rng.integers(9, size=count), rng.poisson(1, count)
    frame["reward"] = frame["sales"] * rng.lognormal(size=count)
    frame["b"] = frame.groupby("episode")["action"].shift(fill_value=0)
    frame["a"] = frame.groupby("episode")["b"].shift(fill_value=0)
    frame["previous stock"] = frame.groupby("episode")["stock"].shift()
    frame["earned"] = frame.groupby("episode")["reward"].cumsum() - frame["reward"]
    return frame


def test_every_column_from_after_the_decision_is_named_at_once_and_no_other():
    frame = shop()
    frame["closing"] = frame.groupby("episode")["stock"].shift(-1, fill_value=3)
    frame["p"], frame["label"] = np.where(frame["action"], 0.7, 0.3), np.where(frame["action"], "buy", "wait")
    frame["total"], frame["cents"] = frame["earned"] + frame["reward"], 100 * frame["reward"]
    leaks = ["cents", "closing", "label", "p", "sales", "total"]
    with pytest.raises(fractile.FractileError, match=f"(?s)6 columns.*after the decision.*--ignore {' '.join(leaks)}$"):
        imported(frame)
    assert list(imported(frame, ignore=leaks)[0].columns) == ["a", "b", "earned", "previous stock", "stock"]
    assert "sales" in imported(shop(), numbers="sales")[0].columns


def test_a_rule_that_never_varied_leaks_nothing():
    frame = shop().assign(action=lambda frame: 5 * (frame["stock"] < 4))
    assert "stock" in imported(frame, ignore=["sales", "a", "b"])[0].columns


def test_no_escape_code_reaches_a_message():
    with pytest.raises(fractile.FractileError) as caught:
        imported(random_rows(9).rename(columns={"x": "x\x1b[2J"}), episode="none", reward="zzz")
    assert "Choose from: x" in str(caught.value) and "\x1b" not in str(caught.value)


def test_a_name_that_the_terminal_lacks_is_printed_escaped():
    random_rows(9).rename(columns={"x": "zużycie"}).to_csv("log.csv", index=False)
    command = [sys.executable, "-m", "fractile", "import", "log.csv", "--dataset", "log-v0", "--episode", "none"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, b"zu\\u017cycie" in done.stdout) == (0, True)


def test_a_dataset_is_whole_readable_by_others_and_alone_in_its_folder(datasets, monkeypatch):
    for name in ("dead", "busy"):
        (datasets / f".writing-{name}" / "dataset").mkdir(parents=True)
    with filelock.FileLock(datasets / ".writing-busy.lock"):
        path = imported(random_rows(9), episode="none")[0].path
    assert [own.name for own in datasets.glob(".writing-*") if own.is_dir()] == [".writing-busy"]
    assert len({own.stat().st_mode for own in (path / "data").iterdir()}) == 1
    with pytest.raises(fractile.FractileError, match="another word than data"):
        fractile.import_table(random_rows(9), "data/log-v0", episode="none")

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(fractile.FractileError, match="No space left"):
        fractile.import_table(random_rows(9), "full-v0", episode="none")
    assert [own.name for own in datasets.iterdir()] == ["logs"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tables_that_minari_combined_are_refused():
    for name in ("one-v0", "two-v0"):
        fractile.import_table(random_rows(9), name, episode="none")
    minari.combine_datasets([minari.load_dataset(name) for name in ("one-v0", "two-v0")], "both-v0")
    with pytest.raises(fractile.FractileError, match="Join the tables themselves"):
        fractile.train(dataset="both-v0")
