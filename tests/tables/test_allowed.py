"""A column that names each row's allowed actions."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import fractile
from fractile.cli.main import main
from fractile.errors import FractileError
from fractile.export.files import export
from fractile.offline.datasets.dataset import Dataset

ROWS = pd.DataFrame(
    {"episode": [0, 0, 1, 1], "age": [3, 5, 4, 6], "action": [1, 2, 0, None], "reward": [1, 0, 2, None]}
)
LISTS = [[0, 1], [2, 7], [0], []]


@pytest.mark.parametrize("cells", [LISTS, ["0|1", "2.0 | 7", "0", None], list(map(str, LISTS))])
@pytest.mark.parametrize("as_file", [False, True])
def test_lists_and_text_give_one_mask(cells, as_file):
    ROWS.assign(May=cells).to_csv("log.csv", index=False)
    imported = fractile.import_table("log.csv" if as_file else ROWS.assign(May=cells), "log-v0", allowed="may")
    assert list(imported.columns) == ["age"] and "never taken: 7" in str(imported)
    ((step, _),) = (data := Dataset("log-v0")).vector_steps(data.task(()))
    assert step.mask[:, 0].tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 1], [1, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("cell", ["0|1", None, "0, 2"])
def test_a_row_that_does_not_allow_its_own_action_is_refused(cell, capsys):
    ROWS.assign(may=["1", cell, "0", "0"]).to_csv("log.csv", index=False)
    assert main(["import", "log.csv", "--dataset", "log-v0", "--allowed", "may"]) == 2
    assert "does not name the row's own action, '2'" in capsys.readouterr().err


@pytest.mark.long
def test_the_policy_and_its_estimate_keep_to_the_allowed_actions():
    generator = np.random.default_rng(0)
    age, (consents, coin) = generator.uniform(20, 80, 2_000), generator.random((2, 2_000)) < 0.5
    log = pd.DataFrame({"age": age, "may": np.where(consents, "mail|none", "none")})
    log["action"] = np.where(consents & coin, "mail", "none")
    log["reward"] = (consents & coin) + generator.normal(0, 0.3, 2_000)
    fractile.import_table(log, "log-v0", episode="none", allowed="may")
    fractile.train(dataset="log-v0", out="run", steps=1_500, hidden=[16], quantiles=4, progress=False)
    policy, expected = fractile.load("run"), np.where(consents, "mail", "none").tolist()

    assert policy.act(log).tolist() == policy.act(pa.table(log)).tolist() == expected
    assert policy.act(log[:9].to_dict("records")).tolist() == expected[:9]
    assert policy.act({"age": 30, "may": ["Mail", "none"]}) == "mail"
    assert policy.actor().act({"age": 30, "may": "none"}) == policy.act({"age": 30}, mask=[False, True]) == "none"
    for row, message in [({"age": 30}, "Give that column too"), ({"age": 30, "may": "call"}, "names none of")]:
        with pytest.raises(FractileError, match=message):
            policy.act(row)
    assert fractile.estimate(policy, "log-v0").mean == pytest.approx(consents.mean(), abs=0.1)
    fractile.import_table(log, "bare-v0", episode="none", ignore="may")
    with pytest.raises(FractileError, match="--allowed"):
        fractile.estimate(policy, "bare-v0")

    export(policy, "policy.onnx")
    feed = {"obs.age": np.float32([30, 30]), "mask": np.array([[True, True], [False, True]])}
    assert onnxruntime.InferenceSession("policy.onnx").run(["action_name"], feed)[0].tolist() == ["mail", "none"]
