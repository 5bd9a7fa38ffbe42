"""Agents with memory learn what is out of sight, with every other part, and can be played, shipped and resumed."""

import equinox as eqx
import gymnasium
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from learning.storm import Storm, storm_errors
from learning.tiny_runs import RANDOM_PLAY, annealed, checkpoint_arrays, differing, train
from learning.tiny_worlds import Wander
from reports.picture_helpers import Page

import fractile
from benchmarks.tasks.memory_tasks import Cue
from fractile.cli.main import main
from fractile.parts import Core

pytestmark = pytest.mark.filterwarnings("ignore::fractile.errors.FractileWarning")
MEMORY = {
    "memory": "gru",
    "memory_size": 8,
    "sequence_length": 8,
    "burn_in": 2,
    "batch_size": 64,
    "n_step": 3,
    "td_lambda": 0.7,
}
ENV = f"{__name__}:Cue-v0"
gymnasium.register("Cue-v0", Cue, kwargs={"length": 3})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(
        ENV, "qrdqn", out=tmp_path_factory.mktemp("runs") / "cue", forecast_steps=800, **MEMORY | annealed(1_600, 0.02)
    )


def episode_of(cue):
    return np.float32([[1, 2 * cue - 1], *([1 - time / 3, 0] for time in (1, 2, 3))])


def test_a_cue_is_recalled_by_the_actor_and_by_the_onnx_file(run, tmp_path):
    assert fractile.evaluate(run.policy, ENV, 20).mean == 1
    assert main(["export", str(run.folder), "--out", str(tmp_path / "p.onnx")]) == 0
    session, state = onnxruntime.InferenceSession(tmp_path / "p.onnx"), np.zeros((2, 9), np.float32)
    actors = [run.policy.actor() for _ in range(2)]
    for obs in np.stack([episode_of(0), episode_of(1)], axis=1):
        action, state = session.run(
            ["action", "next_state"], {"obs": obs, "reward": np.zeros(2, np.float32), "state": state}
        )
        assert action.tolist() == [actor.act(own, reward=0) for actor, own in zip(actors, obs)]
    assert action.tolist() == [0, 1] and actors[0].forecast([0.5]) == pytest.approx(1, abs=0.1)
    with pytest.raises(fractile.FractileError, match="with memory depends on the episode"):
        run.policy.act(obs[0])
    with pytest.raises(fractile.FractileError, match="reward=reward"):
        actors[0].act(obs[0])


def test_the_report_and_the_gif_follow_the_state(run, tmp_path):
    assert main(["report", str(run.folder), "--env", ENV, "--out", str(tmp_path / "report.html")]) == 0
    words = Page(tmp_path / "report.html").text.split()
    assert float(words[words.index("predicted,") - 1]) == pytest.approx(
        float(words[words.index("followed,") - 1]), abs=0.1
    )
    assert main(["watch", str(run.folder), "--env", ENV, "--out", str(tmp_path / "play.gif")]) == 0


@pytest.mark.parametrize("remembers", [False, True])
@pytest.mark.long
def test_lambda_keeps_the_spread_and_memory_learns_which_it_is(remembers):
    settings = MEMORY | {
        "memory": "gru" if remembers else "none",
        "quantiles": 16,
        "gamma": 1,
        "n_step": 6,
        "batch_size": 128,
    }
    policy = train(
        Storm(not remembers), "qrdqn", **settings | annealed(12_000, 0.02) | {"envs": 16, "steps_per_update": 8}
    ).policy
    errors, spreads = storm_errors(policy, Storm(not remembers))
    assert errors.max() < 0.15 and np.abs(spreads - 1).max() < 0.12


class Leaky(Core):
    layer: eqx.nn.Linear
    size: int = 4

    def __init__(self, inputs, key):
        self.layer = eqx.nn.Linear(inputs, self.size, key=key)

    def __call__(self, state, inputs):
        state = 0.9 * state + jnp.tanh(self.layer(inputs))
        return state, state


@pytest.mark.long
def test_a_users_core_learns_from_a_table_and_is_estimated(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    cue, action = np.random.default_rng(0).integers(2, size=(2, 300, 1))
    sign, reward = np.hstack([2 * cue - 1, 0 * cue, 0 * cue]), np.hstack([0 * cue, 0 * cue, cue == action])
    taken = np.hstack([np.random.default_rng(1).integers(2, size=(300, 2)), action])
    frame = pd.DataFrame(
        {"episode": np.arange(900) // 3, "sign": sign.ravel(), "action": taken.ravel(), "reward": reward.ravel()}
    )
    fractile.import_table(frame, "cue-v0")
    settings = MEMORY | annealed(1_600, 0.02) | {"memory": "none", "envs": 1, "warmup_steps": 0, "stop_overfit": 0}
    train(None, agent := fractile.Agent(core=Leaky), dataset="cue-v0", out=tmp_path / "run", **settings)
    estimate = fractile.estimate(fractile.load(tmp_path / "run", agent=agent), "cue-v0")
    assert estimate.mean == pytest.approx(1, abs=0.1) and estimate.logged_mean == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ksme-m-iqn", {"prioritized": True, "risk": "cvar:0.5", "passive_agent": "dqn", "passive_memory": "none"}),
        ("c51", {"episode_risk": "reach:1", "frame_stack": 2, "double": True, "eval_episodes": 2}),
    ],
)
@pytest.mark.long
def test_it_goes_with_the_other_parts_and_resumes_bit_for_bit(agent, settings, tmp_path):
    settings = MEMORY | {"batch_size": 16, "replay_capacity": 96} | RANDOM_PLAY | settings
    train(Wander(masked=True), agent, out=tmp_path / "whole", **settings)
    for steps in (128, 256):
        train(Wander(masked=True), agent, out=tmp_path / "parts", steps=steps, **settings)
    whole, parts = (checkpoint_arrays(tmp_path / name) for name in ("whole", "parts"))
    assert whole["replay-active-0"]["memory.active"][:, :8].any()
    assert not any(differing(whole[file], parts[file]) for file in whole if not file.startswith("best"))
