"""The risk of the whole episode: it is learned, and it goes with every other part and every way to use a policy."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from learning.tiny_runs import annealed, checkpoint_arrays, differing, train
from learning.tiny_worlds import Wander
from reports.picture_helpers import Page

import fractile
from benchmarks.tasks import exact_tasks as exact
from fractile.cli.main import main
from fractile.offline.collecting import collect
from fractile.policies.policy import record_of
from fractile.training.evaluation.objective import chance_of, cvar_of

pytestmark = pytest.mark.filterwarnings("ignore::fractile.errors.FractileWarning")
CATCH_UP = exact.TUNED["Catch-up"][0]
LEARNS = annealed(12_000, 5e-3) | {"gamma": 1, "hidden": (32, 32), "batch_size": 64, "quantiles": 16, "envs": 16}
LEARNS |= {"steps_per_update": 8, "normalize_rewards": True, "epsilon_end": 0.5, "layer_norm": True}


class CatchUp(gymnasium.Env):
    """The same task in hundreds, with a Dict observation and a third action that is never legal."""

    observation_space = spaces.Dict(round=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))
    action_space, action_names = spaces.Discrete(3), ("hold", "gamble", "cheat")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return seen(0), {}

    def step(self, action):
        chances, rewards, _ = zip(*CATCH_UP.outcomes(self.round, 0, action))
        reward = np.nan if action == 2 else 100.0 * rewards[int(self.np_random.random() >= chances[0])]
        self.round += 1
        return seen(self.round), reward, self.round == 2, False, {}


def seen(round_):
    return {"round": round_, "action_mask": np.array([1, 1, 0], np.int8)}


def second_actions(policy, level=None):
    """After a first reward of 0, and of 800."""
    actor, actions = policy.actor(episode_risk=level), []
    for reward in (0, 800):
        actor.reset()
        actor.act(seen(0))
        actions.append(actor.act(seen(1), reward=reward))
    return actions


ENV = f"{__name__}:CatchUp-v0"
gymnasium.register("CatchUp-v0", CatchUp)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = LEARNS | {"eval_episodes": 64, "eval_period_steps": 6_000}
    return train(ENV, "qrdqn", episode_risk="cvar:0.25", out=tmp_path_factory.mktemp("runs") / "careful", **settings)


def test_the_solver_finds_the_values_that_are_known_by_hand():
    assert [exact.optimum(CATCH_UP, spec) for spec in ("cvar:0.25", "cvar:0.5", "reach:6")] == [4.5, 6.25, 0.9375]
    assert [exact.blind(CATCH_UP, spec) for spec in ("cvar:0.25", "cvar:0.5", "reach:6")] == [0, 5, 0.75]


def test_one_training_serves_every_level(run):
    assert second_actions(run.policy) == [1, 0]  # It gambles only when it is behind.
    assert second_actions(run.policy, "cvar:0.02") == [0, 1]  # Ahead, even a loss stays above the worst case.
    assert second_actions(run.policy, "cvar:1") == [1, 1]
    assert record_of(run.policy).aim.predicted == pytest.approx(450, abs=0.05 * 2_200)


@pytest.mark.long
def test_the_chance_of_a_goal_is_learned_in_the_compiled_loop_by_an_implicit_head():
    policy = train(CATCH_UP, "iqn", episode_risk="reach:6", **LEARNS | {"quantiles": 4}).policy
    for spec in ("reach:6", "reach:8", "reach:12"):
        value, predicted, _ = exact.achieved(CATCH_UP, policy, spec)
        assert value == exact.optimum(CATCH_UP, spec) == pytest.approx(predicted, abs=0.1)


@pytest.mark.long
@pytest.mark.usefixtures("optimized_loops")
def test_the_default_recipe_learns_a_hundred_steps():
    task, (spec,) = exact.LONG["A hundred coins"]
    policy = fractile.train(task, episode_risk=spec, steps=3_000_000, forecast_steps=0, progress=False).policy
    blind = exact.blind(task, spec, restarts=2)
    assert exact.achieved(task, policy, spec)[0] - blind > 0.7 * (exact.optimum(task, spec) - blind)


def test_a_forecast_adds_the_reward_so_far(run):
    actor = run.policy.actor()
    with pytest.raises(fractile.FractileError, match="follows act"):
        actor.forecast([0.5])
    actor.act(seen(0))
    assert actor.forecast([0.5]) == pytest.approx(800, abs=60)
    actor.act(seen(1), reward=800)
    assert actor.forecast([0.1, 0.9]) == pytest.approx([800, 800], abs=60)
    actor.reset()
    actor.act(seen(0))
    actor.act(seen(1), reward=0)
    assert actor.forecast([0.1, 0.9]) == pytest.approx([-600, 800], abs=100)


def test_what_cannot_be_answered_is_refused(run):
    actor = run.policy.actor()
    with pytest.raises(fractile.FractileError, match=r"policy.actor\(\)"):
        run.policy.act(seen(0))
    with pytest.raises(fractile.FractileError, match="No step comes before"):
        actor.act(seen(0), reward=3)
    actor.act(seen(0))
    with pytest.raises(fractile.FractileError, match="reward=reward"):
        actor.act(seen(1))
    with pytest.raises(fractile.FractileError, match="any level of that kind"):
        run.policy.actor(episode_risk="reach:600")
    with pytest.raises(fractile.FractileError, match="cannot follow the risk measure"):
        run.policy.actor("cvar:0.5")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"agent": "dqn"}, "scalar head"), ({"agent": "m-iqn"}, "munchausen"), ({"risk": "cvar:0.5"}, "with risk")],
)
def test_parts_that_change_the_objective_are_refused(settings, cause):
    with pytest.raises(fractile.FractileError, match=cause):
        fractile.train(CATCH_UP, episode_risk="cvar:0.5", **settings)


def test_a_run_is_judged_by_its_objective(run):
    row, result = run.metrics[-1], fractile.evaluate(run.policy, ENV, 400)
    assert row["eval/objective_low"] < row["eval/objective"] < min(row["eval/objective_high"], row["eval/return"])
    assert result.objective.value == result.cvar(0.25) and result.objective.low < 450 < result.objective.high
    assert fractile.evaluate(run.policy, ENV, 400, episode_risk="cvar:1").mean > result.mean + 200
    best = json.loads((run.folder / "checkpoint.json").read_text())["standing"]["best"]["active"]
    assert best["return"] < 650  # The mean is 712.


def test_eval_explains_the_choice(run, capsys):
    assert main(["eval", str(run.folder), "--env", ENV, "--episode-risk", "cvar:0.5"]) == 0
    lines = capsys.readouterr().out.splitlines()
    scores = {line: float(line.split()[7]) for line in lines if line.lstrip().startswith(("hold", "gamble"))}
    assert max(scores, key=scores.get).endswith("chosen") and not min(scores, key=scores.get).endswith("chosen")
    assert all(any(words in line for line in lines) for words in ("illegal", "cvar:0.5", "expected shortfall"))


def test_the_onnx_file_plays_as_the_actor_does(run, tmp_path):
    assert main(["export", str(run.folder), "--out", str(tmp_path / "p.onnx")]) == 0
    session, state = onnxruntime.InferenceSession(tmp_path / "p.onnx"), np.zeros((2, 2), np.float32)
    for round_, rewards in enumerate([[0, 0], [0, 800]]):
        feed = {f"obs.{key}": np.array([value] * 2) for key, value in seen(round_).items()}
        feed |= {"reward": np.float32(rewards), "state": state}
        action, scores, state = session.run(["action", "scores", "next_state"], feed)
    assert action.tolist() == scores[:, :2].argmax(axis=1).tolist() == [1, 0]
    assert session.get_modelmeta().custom_metadata_map["episode_risk"] == '"cvar:0.25"'


@pytest.mark.long
def test_the_report_shows_the_trade(run, tmp_path):
    assert main(["report", str(run.folder), "--env", ENV, "--out", str(tmp_path / "report.html")]) == 0
    page = Page(tmp_path / "report.html")
    assert "episode_risk = cvar:0.25" in page.text and "played for cvar:1" in page.text
    assert page.charts("The frontier") and page.charts("The same network, played for the mean")


@pytest.mark.long
def test_it_is_learned_from_logged_data(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collect(run.policy, "catch/random-v0", 600, env=ENV, epsilon=1)
    settings = LEARNS | {"envs": 1, "warmup_steps": 0, "cql": 0.05}
    policy = train(ENV, "c51", dataset="catch/random-v0", episode_risk="reach:600", **settings).policy
    assert second_actions(policy) == [1, 0]


@pytest.mark.long
def test_a_resumed_tandem_with_stacks_and_a_discount_is_one_that_never_stopped(tmp_path):
    settings = {"episode_risk": "cvar:0.5", "passive_agent": "qrdqn", "passive_episode_risk": "none"}
    settings |= {"frame_stack": 2, "n_step": 2, "prioritized": True, "passive_own_share": 0.5}
    train(Wander(masked=True), "fqf", out=tmp_path / "whole", **settings)
    for steps in (128, 256):
        train(Wander(masked=True), "fqf", out=tmp_path / "parts", steps=steps, **settings)
    whole, parts = (checkpoint_arrays(tmp_path / name) for name in ("whole", "parts"))
    assert whole["policy-active"]["stock.returns.count"] > 0
    assert not any(differing(whole[file], parts[file]) for file in whole)


@pytest.mark.parametrize(("estimate", "level", "truth"), [(cvar_of, 0.1, -1.755), (chance_of, 1.0, 0.1587)])
def test_an_objectives_interval_holds_the_truth(estimate, level, truth):
    estimates = [estimate(returns, level) for returns in np.random.default_rng(0).normal(size=(400, 400))]
    assert 0.91 < np.mean([low < truth < high for _, low, high in estimates]) < 0.98
