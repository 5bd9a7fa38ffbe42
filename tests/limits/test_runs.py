"""Runs with limits: what they learn, what they check, and every way to use their policies."""

import contextlib
import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from learning.tiny_runs import annealed, checkpoint_arrays, differing, settings_for, train
from limits.roads import LITRES, ROAD, JaxRoad, Road, speeding
from reports.picture_helpers import Page

import fractile
from fractile.cli.main import main
from fractile.config.settings.files import settings_text
from fractile.envs.sources import open_source
from fractile.errors import FractileWarning
from fractile.policies.policy import record_of
from fractile.system.deadline import Deadline
from fractile.training.limits.checking import checked_on

pytestmark = pytest.mark.filterwarnings("ignore::fractile.errors.FractileWarning")
LEARNS = annealed(16_000, 5e-3) | {"gamma": 1, "hidden": (32, 32), "batch_size": 64, "envs": 16, "steps_per_update": 8}
LEARNS |= {"normalize_rewards": True, "epsilon_end": 0.5, "layer_norm": True, "check_episodes": 1_000}
LIMITS = ["crash<=0.24", "fuel<=2000"]  # Speeding twice crashes in 19% of drives, and three times in 27%.


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = LEARNS | {"eval_episodes": 10, "eval_period_steps": 8_000, "forecast_steps": 500}
    return train(ROAD, "qrdqn", limits=LIMITS, out=tmp_path_factory.mktemp("runs") / "road", **settings)


def test_the_policy_is_the_best_within_its_limits_and_has_been_checked(run):
    assert speeding(run.policy) == speeding(fractile.load(run.folder)) == [1, 1, 0, 0]
    check = run.policy.limits
    assert check.met and check.episodes == 1_000 and check == fractile.load(run.folder).limits
    assert check.costs["crash"][1] < 0.19 < check.costs["crash"][2] <= 0.24
    assert run.policy.calibration and not fractile.load(run.folder, best=False).calibration


def test_the_log_and_an_evaluation_have_each_cost_beside_its_bound(run):
    row, result = run.metrics[-1], fractile.evaluate(run.policy, ROAD, 400)
    assert row["eval/cost/crash_low"] < row["eval/cost/crash"] < row["eval/cost/crash_high"]
    assert row["eval/cost/crash_bound"] == 0.24 and row["eval/episodes"] > 100
    assert (
        row["train/cost/crash"] == pytest.approx(0.24, abs=0.1)
        and row["multiplier/crash"] > 100 * row["multiplier/fuel"]
    )
    assert result.limits["fuel"][1] < 1.9 * LITRES < result.limits["fuel"][2]
    assert result.limits["crash"][0] == result.costs["crash"].mean()


def test_one_training_serves_other_bounds(run, tmp_path):
    careful = fractile.meet_limits(run.policy, ["crash<=0.14"], ROAD, episodes=1_000)
    careful.save(tmp_path / "careful")
    assert speeding(loaded := fractile.load(tmp_path / "careful")) == [1, 0, 0, 0]
    assert loaded.limits.met and loaded.limits.limits == ("crash<=0.14", "fuel<=2000")
    with pytest.raises(fractile.FractileError, match="cannot aim at toll<=1"):
        fractile.meet_limits(run.policy, ["toll<=1"], ROAD)


def test_looser_bounds_keep_a_checked_policy_where_a_search_shows_nothing(run):
    kept = fractile.meet_limits(run.policy, ["crash<=0.25"], ROAD, episodes=2)
    assert kept.limits.met and kept.limits.episodes == 1_000 and "crash<=0.25" in kept.limits.limits
    assert kept.limits.costs != run.policy.limits.costs  # From episodes of its own.


def test_a_stored_check_says_nothing_of_another_environment(run):
    class Thirsty(Road):
        def step(self, action):
            return *super().step(action)[:4], {"fuel": 1e4, "crash": False}

    with pytest.raises(fractile.LimitsNotMet, match="fuel<=2000"):
        fractile.meet_limits(run.policy, ["crash<=0.25"], Thirsty, episodes=30)


def test_a_check_that_is_out_of_time_still_plays_enough_to_pass(run):
    with contextlib.closing(open_source(Road, {})) as source:
        policy = record_of(run.policy)
        policy = replace(policy, settings=replace(policy.settings, run=replace(policy.run, check_episodes=0)))
        check = checked_on(source, policy, None, Deadline(0)).check
    assert check.met and check.episodes > 100


def test_a_policy_that_was_not_checked_says_so(run):
    with pytest.warns(FractileWarning, match="limits are not checked"):
        fractile.load(run.folder, best=False).act(0)
    with pytest.warns(FractileWarning, match="not checked for the risk measure"):
        run.policy.act(0, risk="cvar:0.5")


def test_too_few_episodes_fail_the_check_and_more_can_be_asked_for(run, tmp_path):
    shutil.copytree(run.folder, out := tmp_path / "copy")
    with pytest.raises(fractile.LimitsNotMet, match="Raise check_episodes") as caught:
        fractile.train(ROAD, out=out, check_episodes=5, progress=False)
    assert not caught.value.policy.limits.met and not fractile.load(out).limits.met
    assert fractile.train(ROAD, out=out, check_episodes=2_000, progress=False).policy.limits.met


def test_a_limit_out_of_reach_is_said_first_and_fails_the_command_each_time(tmp_path, capsys):
    settings = settings_for("dqn", limits=["road.toll<=0.5"], check_episodes=50)
    (tmp_path / "c.toml").write_text(settings_text(settings))
    for _ in range(2):
        assert main(["train", ROAD, "--config", str(tmp_path / "c.toml"), "--out", str(tmp_path / "run")]) == 1
        printed = capsys.readouterr()
        assert not printed.out and "error: No policy was shown to meet road.toll<=0.5" in printed.err
    assert fractile.load(tmp_path / "run").limits.costs["road.toll"][0] >= 1


def test_eval_shows_the_check_and_measures_any_cost(run, capsys):
    command = ["eval", str(run.folder), "--env", ROAD, "--episodes", "200"]
    assert main(command) == 0
    text = capsys.readouterr().out
    assert text.startswith("The policy met its limits on 1,000 fresh") and "within the bound of 2000" in text
    assert main([*command, "--json", "--limits", "road.toll<=1"]) == 0
    assert json.loads(capsys.readouterr().out)["limits"]["road.toll"]["standing"] == "beyond"


def test_the_onnx_file_plays_the_checked_policy(run, tmp_path):
    assert main(["export", str(run.folder), "--out", str(tmp_path / "p.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    assert session.run(["action"], {"obs": np.arange(4)})[0].tolist() == [1, 1, 0, 0]
    assert json.loads(session.get_modelmeta().custom_metadata_map["limits"])["met"]


@pytest.mark.long
def test_the_report_draws_the_return_against_each_bound(run, tmp_path):
    assert main(["report", str(run.folder), "--env", ROAD, "--out", str(tmp_path / "report.html")]) == 0
    page = Page(tmp_path / "report.html")
    assert "The policy met its limits" in page.text
    assert page.charts("The return against crash") and page.charts("fuel during training")


@pytest.mark.long
@pytest.mark.parametrize(("litres", "limit"), [(1e-6, "fuel<=1.5e-6"), (1e6, "fuel<=1.5e6"), (1, "slow>=2.5")])
def test_costs_may_be_in_any_units_and_bounded_from_below(litres, limit):
    policy = train(JaxRoad(litres=litres), "qrdqn", limits=[limit], **LEARNS).policy
    assert speeding(policy) == [1, 0, 0, 0]


@pytest.mark.long
@pytest.mark.parametrize("agent", ["dqn", "c51", "iqn", "fqf", "m-iqn", "ids"])
def test_every_head_learns_within_a_limit_and_a_mask(agent):
    policy = train(JaxRoad(masked=True), agent, limits=["fuel<=1250"], **LEARNS).policy
    assert policy.act(np.arange(4), np.tile([True, True, False], (4, 1))).tolist() == [1, 1, 0, 0]


@pytest.mark.long
def test_an_actor_learns_within_a_limit():
    settings = LEARNS | {"critics": 2, "polyak": 0.1, "temperature": 0.1}
    check = train(JaxRoad(continuous=True), "tqc", limits=["fuel<=750"], **settings).policy.limits
    assert check.met and check.mean_return > 0.92 * (8 + 4 / 2)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings", [{"memory": "gru", "n_step": 2}, {"overlap": True, "prioritized": True, "envs": 1}]
)
def test_a_resumed_run_is_one_that_never_stopped(settings, tmp_path):
    settings |= {"limits": ["fuel<=2500"], "check_episodes": 30}
    train(Road, "qrdqn", out=tmp_path / "whole", **settings, steps=3_000)
    for steps in (2_110, 3_000):
        train(Road, "qrdqn", out=tmp_path / "parts", steps=steps, **settings)
    whole, parts = (checkpoint_arrays(tmp_path / name) for name in ("whole", "parts"))
    assert whole["policy-active"]["multipliers.centre"] < 0
    assert not any(differing(whole[file], parts[file]) for file in whole)


@pytest.mark.long
def test_a_sweep_fails_the_cells_that_miss_their_limits(tmp_path, capsys):
    settings = settings_for("dqn", env=ROAD, check_episodes=30)
    del settings["hidden"], settings["filters"]
    grid = settings_text(settings) + 'limits = [["fuel<=2500"], ["road.toll<=0.5"]]\n'
    (tmp_path / "grid.toml").write_text(grid)
    for _ in range(2):
        assert main(["sweep", str(tmp_path / "grid.toml"), "--out", str(tmp_path / "sweep")]) == 1
        printed = capsys.readouterr()
        assert "No policy was shown to meet road.toll<=0.5" in printed.out + printed.err
        assert [line.split()[1] for line in printed.out.splitlines()[1:3]].count("failed") == 1
