"""Without the optional packages, fractile imports, and what needs one gives the install command."""

import json
import subprocess
import sys

from hardy import FIXTURES

OPTIONAL = "ale_py pgx Box2D pygame minari h5py PIL imageio jinja2 matplotlib jax2onnx onnx onnxruntime ray rlax"
SCRIPT = """
import contextlib, io, json, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import fractile, fractile.parts
from fractile.cli.main import main
for name in fractile.__all__:
    getattr(fractile, name)
results = {}
for extra, words in json.loads(sys.argv[2]).items():
    with contextlib.redirect_stderr(io.StringIO()) as error:
        results[extra] = main(words), error.getvalue()
print(json.dumps(results))
"""


def test_each_missing_extra_is_named(tmp_path):
    run = str(FIXTURES / "pole")
    (tmp_path / "sweep.toml").write_text('env = "CartPole-v1"')
    commands = {
        "atari": ["train", "ALE/Pong-v5"],
        "minatar": ["train", "MinAtar/Breakout-v0"],
        "box2d": ["train", "LunarLander-v3"],
        "data": ["train", "CartPole-v1", "--dataset", "pole/random-v0"],
        "report": ["report", run],
        "onnx": ["export", run, "--out", "policy.onnx"],
        "ray": ["sweep", "sweep.toml", "--ray", "local"],
    }
    command = [sys.executable, "-c", SCRIPT, OPTIONAL, json.dumps(commands)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for extra, (status, error) in json.loads(result.stdout).items():
        assert (status, f'pip install ".[{extra}]"' in error) == (2, True), error
