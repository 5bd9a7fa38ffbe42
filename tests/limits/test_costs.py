"""Limits as users write them, costs as environments give them, and the interval of a mean cost."""

import contextlib
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from limits.roads import LITRES, JaxRoad, Road
from scipy.stats import binomtest

import fractile
from fractile.config.settings.flat import cleaned
from fractile.config.settings.run import RunSettings
from fractile.envs.sources import open_source
from fractile.training.evaluation.objective import cost_of
from fractile.training.limits.response import multipliers_for


@pytest.mark.parametrize("given", [["a b<=0.05", "c>=2"], " a b < 5 % , c ≥ 2", '["a b≤5e-2", "c > 2.0"]'])
def test_spellings_of_one_limit_are_alike(given):
    assert cleaned({"limits": given}) == {"limits": ("a b<=0.05", "c>=2")}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("crash<=0,05", "has a comma"),
        (["crash<=0,05"], "has a comma"),
        ("crash", "in quotes"),
        ("crash=0.05", "<= or >="),
        ("0<crash<1", "<= or >="),
        ("crash<=nan", "finite"),
        ("crash<=0", "No number of episodes"),
        ("crash<=1,crash>=0.1", "twice"),
        ({"crash": 0.05}, "must be a list"),
    ],
)
def test_a_malformed_limit_is_refused(given, cause):
    with pytest.raises(fractile.FractileError, match=cause):
        cleaned({"limits": given})


@pytest.mark.parametrize(
    "setting", [{"episode_risk": "cvar:0.5"}, {"passive_agent": "dqn"}, {"life_loss_terminal": True}]
)
def test_what_limits_cannot_go_with_is_refused_by_name(setting):
    with pytest.raises(fractile.FractileError, match=f"limits cannot go with {next(iter(setting))}"):
        fractile.train(Road, limits=["crash<=0.1"], **setting)


@pytest.mark.parametrize("env", [Road, JaxRoad()])
def test_a_key_that_never_comes_is_refused_before_anything_is_written(env, tmp_path, monkeypatch):
    monkeypatch.setattr("fractile.training.limits.keys._MOST_STEPS", 500)
    with pytest.raises(fractile.FractileError, match=r"limits has feul.*never gave.*Did you mean fuel"):
        fractile.train(env, limits=["feul<=1"], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("value", [float("nan"), "high", [1, 2]])
def test_a_cost_that_is_not_a_number_is_refused(value):
    class Odd(Road):
        def step(self, action):
            return *super().step(action)[:4], {"fuel": value}

    with pytest.raises(fractile.FractileError, match=r"limits has fuel.*not one finite number"):
        fractile.train(Odd, limits=["fuel<=1"])


def vector(kind, mode):
    return gymnasium.vector.VectorWrapper(kind([Road] * 2, autoreset_mode=mode))


@pytest.mark.parametrize(
    ("make", "workers"),
    [(Road, 0), (Road, 2), (partial(vector, AsyncVectorEnv, AutoresetMode.NEXT_STEP), 0)]
    + [(partial(vector, SyncVectorEnv, mode), 0) for mode in AutoresetMode],
)
def test_every_kind_of_environment_gives_each_steps_own_costs(make, workers):
    run = RunSettings(limits=("fuel<=1", "crash<=1", "road.toll<=1"), workers=workers)
    with contextlib.closing(open_source(make, {})) as source, contextlib.closing(source.vector_env(2, run)) as envs:
        assert not envs.reset(lambda *place: sum(place)).costs.any()
        steps = [envs.step(np.array([0, 1])) for _ in range(100)]
        assert envs.given_keys() >= {"fuel", "crash", "road.toll"}
    stepped, ended, costs = (np.array([getattr(own, name) for own in steps]) for name in ("stepped", "ended", "costs"))
    assert np.array_equal(costs[..., 0], stepped * [0, LITRES]) and np.array_equal(costs[..., 2], stepped)
    assert costs[:, 1, 1].any() and not costs[:, 0, 1].any() and ended[costs[..., 1] > 0].all()


@pytest.mark.parametrize(("events", "episodes"), [(0, 60), (1, 30), (40, 1_000), (29, 30)])
def test_a_flags_interval_is_clopper_and_pearsons(events, episodes):
    exact = binomtest(events, episodes).proportion_ci()
    assert cost_of(1.0 * (np.arange(episodes) < events), 1) == pytest.approx((events / episodes, *exact))


def test_the_interval_of_a_rare_and_uneven_cost_misses_half_as_often_as_students():
    generator = np.random.default_rng(0)
    samples = (generator.random((1_000, 200)) < 0.03) * generator.exponential(100, (1_000, 200))
    assert np.mean([cost_of(own, 100).high < 3 for own in samples]) < 0.08
    assert np.mean(samples.mean(axis=1) + 1.97 * samples.std(axis=1) / 200**0.5 < 3) > 0.14


@pytest.mark.parametrize(("at_zero", "wanted"), [([0.05, 0.01], [0.1, 0.1]), ([0.06, -0.9], [0.2, -0.3])])
def test_the_search_solves_for_coupled_costs_and_lets_a_loose_limit_go(at_zero, wanted):
    slopes, logs = np.array([[-0.45, -0.1], [0.1, -0.2]]), np.array([[0.1, 0], [0, 0.1], [-0.1, -0.1], [0, 0]])
    found = multipliers_for(np.zeros(2), logs, at_zero + logs @ slopes.T, np.full((4, 2), 1e-4), [-0.3] * 2, [1] * 2)
    assert found == pytest.approx(wanted, abs=0.025)
