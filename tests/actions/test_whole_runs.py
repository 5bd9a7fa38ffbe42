"""Continuous actions from the environment or the log to the shipped policy."""

from copy import deepcopy

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hardy import FIXTURES, TINY, Sampled, assert_same_arrays

import fractile
from benchmarks.tasks.continuous_tasks import Stake, habit, market_value, market_weeks
from fractile.cli.main import main
from fractile.errors import FractileError
from fractile.export.files import export

TQC = TINY | {"agent": "tqc", "critics": 2, "noise_steps": 4, "steps": 60, "log_period_steps": 0, "kappa": 0}
VALVES = spaces.Box(np.array([[0.1, -500], [7, 7]]), np.array([[0.3, 9_000], [7, 8]]), dtype=np.float64)
SEEN = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 1), np.uint8), level=spaces.Box(0, 1e6, (2,)))
LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


class Valves(Sampled):
    """It asserts that each action is in its space."""

    def __init__(self):
        super().__init__(deepcopy(SEEN), VALVES, length=7)

    def reward(self, action):
        return action[0, 1]


def test_a_run_with_many_parts_resumes_exactly_and_exports(tmp_path):
    settings = TQC | {"envs": 2, "n_step": 2, "prioritized": True, "filters": (2,), "normalize_observations": True}
    whole = fractile.train(Valves, out="whole", **settings)
    fractile.train(Valves, out="parts", **settings | {"steps": 34})
    assert_same_arrays(whole.folder, fractile.train(Valves, out="parts", **settings).folder)

    policy, obs = fractile.load("whole"), Valves().reset(seed=0)[0]
    export(policy, "policy.onnx", levels=LEVELS[1:4])
    feed = {f"obs.{name}": value[None] for name, value in obs.items()}
    action, _, quantiles = onnxruntime.InferenceSession("policy.onnx").run(None, feed)
    assert VALVES.contains(action[0]) and VALVES.contains(policy.act(obs))
    np.testing.assert_allclose(action[0], policy.act(obs), rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(quantiles[0], policy.quantiles(obs, LEVELS[1:4]), atol=1e-3)


@pytest.mark.long
def test_the_quantiles_are_true_and_cvar_changes_the_action():
    small = {"steps": 8_000, "hidden": (16, 16), "eval_episodes": 0, "log_period_steps": 0, "temperature": 0.1}
    small |= {"steps_per_update": 4, "envs": 16, "batch_size": 64, "quantiles": 8, "learning_rate": 0.01}
    policy = fractile.train(Stake(), risk="cvar:0.25", forecast_steps=8_000, progress=False, **small).policy
    (stake,) = policy.act(0)
    assert stake == pytest.approx(Stake.best(0.25), abs=12) and Stake.best(1) == pytest.approx(100)
    for action, found in ((stake, policy.quantiles(0, LEVELS)), (90, policy.quantiles(0, LEVELS, action=[90]))):
        truth = Stake.quantiles(action, LEVELS)
        assert np.abs(found - truth).mean() < 0.1 * np.ptp(truth)
    with pytest.raises(FractileError, match="Train with risk = mean"):
        policy.act(0, risk="mean")
    with pytest.raises(FractileError, match=r"action\[0\] is 500, outside its bounds"):
        policy.quantiles(0, LEVELS, action=[500])


@pytest.mark.long
@pytest.mark.parametrize("head", ["table", "implicit", "proposed", "categorical", "scalar"])
def test_every_head_learns_pendulum(head, optimized_loops):
    assert fractile.evaluate(fractile.train("Pendulum-v1", head=head, steps=20_000).policy).mean > -200


def test_a_nan_observation_is_named_and_reaches_no_action():
    def broken():
        return gymnasium.wrappers.TransformObservation(Sampled(SEEN["level"], VALVES), lambda obs: obs * np.nan, None)

    with pytest.raises(FractileError, match="obs holds a NaN"):
        fractile.train(broken, **TQC | {"warmup_steps": 0})


def test_a_stored_run_is_evaluated_watched_reported_and_collected(tmp_path, capsys):
    run = str(FIXTURES / "actor")
    assert main(["eval", run, "--episodes", "1", "--max-steps", "5", "--epsilon", "0.5"]) == 0
    assert "At the first observation it plays" in capsys.readouterr().out
    assert main(["watch", run, "--max-steps", "2"]) == main(["report", run]) == 0
    assert "of the action taken" in (tmp_path / "report.html").read_text() and (tmp_path / "play.gif").stat().st_size
    assert main(["collect", run, "--steps", "30", "--epsilon", "1", "--dataset", "swings-v0"]) == 0
    given = TQC | {"dataset": "swings-v0", "warmup_steps": 0, "cloning": 1}
    assert fractile.train(**given).metrics[-1]["loss/cloning"] > 0.1


@pytest.mark.long
def test_a_table_of_amounts_gives_a_better_policy_and_an_estimate_that_holds():
    imported = fractile.import_table(market_weeks(habit, 600, 0), "market-v0", action=["price", "advertising"])
    assert imported.actions["price"] == (4, 20) and "any amount from 4 to 20" in str(imported)
    small = {"hidden": (16, 16), "batch_size": 32, "quantiles": 4, "steps_per_update": 2}
    policy = fractile.train(dataset="market-v0", steps=2_000, log_period_steps=0, **small).policy
    assert policy.act({"day": 1, "stock": 50, "visitors": 99}).keys() == {"price", "advertising"}
    value, estimate = market_value(lambda seen, _: policy.act(seen), 2_000), fractile.estimate(policy, "market-v0")
    assert value > 1.1 * market_value(habit) and estimate.mean == pytest.approx(value, rel=0.08)


def test_a_column_of_numbers_is_continuous_if_it_has_many_or_is_said_to_be():
    def imported(name, count, **options):
        rows = {"seen": np.arange(600) % 7, "action": np.arange(600) % count / 2, "reward": np.ones(600)}
        return fractile.import_table(rows, name, episode="none", **options)

    assert "import again with --continuous" in str(imported("few-v0", 30))
    assert imported("said-v0", 30, continuous=True).actions == {"action": (0, 14.5)}
    assert imported("many-v0", 300).actions == {"action": (0, 149.5)}
