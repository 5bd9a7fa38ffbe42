"""The manual's `py` blocks are fragments. Each runs here, after what its page takes for granted, on tiny runs."""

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
    "reference/agents/ksme.md": _POLE + 'policy = fractile.train("CartPole-v1", representation="ksme").policy',
    "guides/forecasts.md": _POLE
    + 'policy = fractile.train("CartPole-v1").policy; actor = policy.actor(); actor.act(obs)',
    "guides/continuous.md": 'fractile.train("Pendulum-v1", out="runs/swing")',
    "guides/episode-risk.md": """
import stock_keeping
fractile.train(stock_keeping.Stall, episode_risk="cvar:0.05", out="runs/stall")
""",
    "guides/estimates.md": _STALL_LOG
    + """
fractile.import_table("stall.csv", "stall/log-v0", episode="season", action="order", reward="profit")
policy = fractile.train(dataset="stall/log-v0").policy
""",
    "guides/export.md": [
        f'main(["export", "{ROOT.as_posix()}/tests/fixtures/format-1/pole"])',
        """
fractile.train("CartPole-v1", memory="gru", forecast_steps=0, out="recurrent")
main(["export", "recurrent"])
session = onnxruntime.InferenceSession("policy.onnx")
""",
    ],
    "guides/limits.md": """
import workshop
class Workshop(workshop.Workshop):  # Only idling, so that a tiny run meets the limits.
    def step(self, action):
        return super().step(0)
train = fractile.train
fractile.train = lambda *given, **named: train(*given, **named, check_episodes=100)
""",
    "guides/logged-data.md": _POLE
    + """
import minari
def played(collector):
    collector.reset(seed=0)
    for _ in range(200):
        if any(collector.step(collector.action_space.sample())[2:4]):
            collector.reset()
""",
    "guides/memory.md": _POLE
    + 'next_obs, reward = other_obs, 1.0; fractile.train(env, memory="gru", out="runs/first-card")',
    "first-steps/own-environment.md": """
open("shop.py", "w").write(page.split("```python")[1].split("```")[0])
train = fractile.train
fractile.train = lambda *given, minutes, **named: train(*given, **named)
""",
    "first-steps/rule-from-csv.md": _STALL_LOG
    + """
open("my_rules.py", "w").write(page.split("```python")[1].split("```")[0])
""",
    "reference/parts/masks.md": 'env = gymnasium.make("Taxi-v4"); policy = fractile.train("Taxi-v4").policy',
    "guides/callbacks.md": "",
    "guides/rules.md": """
policy, online = fractile.train("CartPole-v1").policy, fractile.online
tiny = {"steps": 600, "warmup_steps": 300, "pretraining_updates": 50, "hidden": [8], "progress": False}
fractile.online = lambda *given, **named: online(*given, **named | tiny)
""",
    "guides/tables.md": _STALL_LOG,
    "guides/tandem.md": "",
}


def fragments(page):
    return re.findall(r"^```py\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_no_page_with_fragments_is_left_out():
    pages = [path.relative_to(ROOT / "docs").as_posix() for path in (ROOT / "docs").rglob("*.md")]
    assert set(filter(fragments, pages)) == GRANTED.keys()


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
    granted, namespace = GRANTED[page], {"__name__": "__main__", "page": (ROOT / "docs" / page).read_text("utf-8")}
    exec("import fractile, gymnasium, numpy as np; from fractile.cli.main import main", namespace)
    blocks = fragments(page)
    setups = [granted, *[""] * (len(blocks) - 1)] if isinstance(granted, str) else granted
    for setup, block in zip(setups, blocks, strict=True):
        exec(setup, namespace)
        exec(compile(block.replace("...  # Reset", "played(collector)  # Reset"), page, "exec"), namespace)
