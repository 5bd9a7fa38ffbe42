"""The manual's `py` blocks are fragments. Each runs here, after what its page takes for granted, on tiny runs."""

import inspect
import re
from pathlib import Path

import pytest

import fractile

ROOT = Path(__file__).parents[1]
SHORT = {"steps": 600, "hidden": [8], "batch_size": 32, "eval_episodes": 0, "progress": False}
_POLE = """
env = gymnasium.make("CartPole-v1")
obs, other_obs = env.reset(seed=0)[0], env.reset(seed=1)[0]
"""
_STALL_LOG = """
import pandas, stall_log
stall_log.main(seasons=100)
"""
GRANTED = {
    "agents/ksme.md": _POLE + 'policy = fractile.train("CartPole-v1", representation="ksme").policy',
    "calibration.md": _POLE + 'policy = fractile.train("CartPole-v1").policy; actor = policy.actor(); actor.act(obs)',
    "continuous.md": 'fractile.train("Pendulum-v1", out="runs/swing")',
    "episode-risk.md": """
import stock_keeping
fractile.train(stock_keeping.Stall, episode_risk="cvar:0.05", out="runs/stall")
""",
    "estimates.md": _STALL_LOG
    + """
fractile.import_table("stall.csv", "stall/log-v0", episode="season", action="order", reward="profit")
policy = fractile.train(dataset="stall/log-v0").policy
""",
    "export.md": [
        f'main(["export", "{ROOT.as_posix()}/tests/fixtures/format-1/pole"])',
        """
fractile.train("CartPole-v1", memory="gru", forecast_steps=0, out="recurrent")
main(["export", "recurrent"])
session = onnxruntime.InferenceSession("policy.onnx")
""",
    ],
    "limits.md": """
import workshop
class Workshop(workshop.Workshop):  # Only idling, so that a tiny run meets the limits.
    def step(self, action):
        return super().step(0)
train = fractile.train
fractile.train = lambda *given, **named: train(*given, **named, check_episodes=100)
""",
    "logged-data.md": _POLE
    + """
import minari
def played(collector):
    collector.reset(seed=0)
    for _ in range(200):
        if any(collector.step(collector.action_space.sample())[2:4]):
            collector.reset()
""",
    "memory.md": _POLE + 'next_obs, reward = other_obs, 1.0; fractile.train(env, memory="gru", out="runs/first-card")',
    "own-environment.md": f"""
page = open({str(ROOT / "docs" / "own-environment.md")!r}, encoding="utf-8").read()
open("shop.py", "w").write(page.split("```python")[1].split("```")[0])
""",
    "parts/masks.md": 'env = gymnasium.make("Taxi-v4"); policy = fractile.train("Taxi-v4").policy',
    "python.md": "",
    "replacing-parts.md": "",
    "rules.md": """
policy, online = fractile.train("CartPole-v1").policy, fractile.online
tiny = {"steps": 600, "warmup_steps": 300, "pretraining_updates": 50, "hidden": [8], "progress": False}
fractile.online = lambda *given, **named: online(*given, **named | tiny)
""",
    "tables.md": _STALL_LOG,
    "tandem.md": "",
}
NEEDS_OTHER_PACKAGES = {"tools.md"}  # The same code is in examples/, which .ci/others runs.
_SIGNATURE = re.compile(r"^fractile\.(\w+)\(([^()]*\*(?:[^()]|\(\))*)\)$", re.MULTILINE)


def fragments(page):
    return re.findall(r"^```py\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_no_page_with_fragments_is_left_out():
    pages = [path.relative_to(ROOT / "docs").as_posix() for path in (ROOT / "docs").rglob("*.md")]
    assert set(filter(fragments, pages)) == GRANTED.keys() | NEEDS_OTHER_PACKAGES


def test_the_signatures_are_those_of_the_functions():
    signatures = dict(_SIGNATURE.findall("".join(fragments("python.md"))))
    assert signatures.keys() == {"train", "online", "load", "evaluate", "meet_limits", "import_table", "estimate"}
    for name, parameters in signatures.items():
        shown, real = (
            inspect.signature(function).parameters.values()
            for function in (eval(f"lambda {' '.join(parameters.split())}: None"), getattr(fractile, name))
        )
        assert [(own.name, own.kind, own.default) for own in shown] == [
            (own.name, own.kind, own.default) for own in real
        ]


@pytest.mark.long
@pytest.mark.parametrize("page", GRANTED)
def test_fragments_run(page, tmp_path, monkeypatch):
    train = fractile.train
    monkeypatch.setattr(fractile, "train", lambda *given, **named: train(*given, **named | SHORT), raising=False)
    monkeypatch.setattr(fractile, "online", fractile.online, raising=False)  # A page's setup replaces it.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.syspath_prepend(tmp_path)
    granted, namespace = GRANTED[page], {"__name__": "__main__"}
    exec("import fractile, gymnasium, numpy as np; from fractile.cli.main import main", namespace)
    blocks = [block for block in fragments(page) if not _SIGNATURE.match(block)]
    setups = [granted, *[""] * (len(blocks) - 1)] if isinstance(granted, str) else granted
    for setup, block in zip(setups, blocks, strict=True):
        exec(setup, namespace)
        exec(compile(block.replace("...  # Reset", "played(collector)  # Reset"), page, "exec"), namespace)
