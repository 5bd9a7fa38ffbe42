import json
import subprocess
import sys

import gymnasium
import pytest
from gymnasium import spaces
from shipping_parts import SMALL

import fractile
from fractile.cli.main import main

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

WITHOUT_JAX = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "fractile", "onnx"]))  # Importing any of them now fails.
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
outputs = session.run(None, {"obs": np.array([10, 11, 12])})
metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
print(json.dumps(metadata | {port.name: array.tolist() for port, array in zip(session.get_outputs(), outputs)}))
"""


class Offsets(gymnasium.Env):
    """Only the action -1 pays, and it pays 1, 2 or 3 by the observation."""

    observation_space, action_space = spaces.Discrete(3, start=10), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = int(self.np_random.integers(10, 13))
        return self.obs, {}

    def step(self, action):
        return self.obs, (self.obs - 9) * (action == -1), True, False, {}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SMALL | {"learning_rate": 0.01, "warmup_steps": 50, "replay_capacity": 1_000, "hidden": (16,)}
    return fractile.train(Offsets(), out=tmp_path_factory.mktemp("run"), progress=False, **settings)


def test_trained_reloaded_and_exported_policies_agree_and_the_file_needs_no_jax(run, tmp_path, capsys):
    file = tmp_path / "new folder" / "policy.onnx"
    assert main(["export", str(run.folder), "--out", str(file), "--levels", "0.1,", "0.9"]) == 0
    assert "obs: int64[batch]" in capsys.readouterr().out
    result = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_JAX, file]))
    for policy in (run.policy, fractile.load(run.folder)):
        assert policy.act([10, 11, 12]).tolist() == result["action"] == [-1, -1, -1]
    assert [values[0] for values in result["q_values"]] == pytest.approx([1, 2, 3], abs=0.2)
    assert result["quantiles"][2][0] == pytest.approx([3, 3], abs=0.2)
    assert (result["levels"], result["actions"], result["risk"]) == ([0.1, 0.9], [-1, 0, 1], "mean")
    assert sorted(entry.name for entry in file.parent.iterdir()) == ["policy.onnx", "policy.onnx.json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out notes.txt", "is not an ONNX file"),
        ("--out .", "is not an ONNX file"),
        ("--out notes.txt/policy.onnx", "Cannot write"),
        ("--levels 50", "at most 1"),
        ("--risk cvar:0.25", "needs a distribution"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_lost(run, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["export", str(run.folder), *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {"notes.txt": "mine"}


def test_a_missing_extra_gives_the_install_command(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["export", str(run.folder), "--out", str(tmp_path / "policy.onnx")]) == 2
    assert 'pip install ".[onnx]"' in capsys.readouterr().err
