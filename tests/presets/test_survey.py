"""What a little random play shows of a task, and what the recipe makes of it."""

import tomllib
from importlib.resources import files

import gymnasium
import numpy as np
import pytest

from fractile.config.presets.layers import Layers
from fractile.config.presets.resolve import fresh_settings
from fractile.config.settings.run import RunSettings
from fractile.envs.sources import open_source
from fractile.system import deadline
from fractile.training.launch import dry_run
from fractile.training.request import Request
from fractile.training.survey import surveyed


class Paying(gymnasium.Env):
    """Episodes of 1,000 steps, in which a function of the environment and the action gives the reward."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-np.inf, np.inf, (2,)),
        gymnasium.spaces.Discrete(3, start=-1),
    )

    def __init__(self, pay, has_clock=True):
        self.pay, self.has_clock = pay, has_clock

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.last = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        reward, self.time, self.last = self.pay(self, action), self.time + 1, action
        return np.array([self.time * self.has_clock, action], np.float32), reward, False, self.time == 1_000, {}


TASKS = {
    "plain": (lambda env, action: action, {"continuing"}),
    "seasons": (lambda env, action: action + 50 * np.sin(env.time / 4), {"continuing"}),
    "a loan": (lambda env, action: action - 0.8 * env.last, {"continuing", "reverting_rewards"}),
    "a rare find": (lambda env, action: float(env.time == 500 and action == env.last == 1), {"sparse_rewards"}),
    "a cost for each step": (lambda env, action: -1, {"sparse_rewards"}),
}


def found(make):
    survey = surveyed(open_source(make, {}), RunSettings(), is_timed=False)
    return {name for name, value in survey.facts().items() if value is True} - {"long_episodes"}


@pytest.mark.parametrize("name", TASKS)
def test_it_tells_the_kinds_of_reward_apart(name):
    pay, facts = TASKS[name]
    assert found(lambda: Paying(pay)) == facts


@pytest.mark.parametrize(("env", "is_long"), [("FrozenLake-v1", False), ("Acrobot-v1", True)])
def test_it_tells_long_episodes_from_short_ones(env, is_long):
    assert surveyed(open_source(env, {}), RunSettings(steps=10_000), is_timed=False).long_episodes == is_long


def test_luck_shows_where_observations_recur_and_survival_is_not_sparse():
    assert "noisy_rewards" in found(lambda: Paying(lambda env, action: env.np_random.poisson(2), has_clock=False))
    assert found("CartPole-v1") == set()


def test_an_id_changes_no_setting():
    by_id, made = (
        tomllib.loads(dry_run(Request.of(env, None, {})))
        for env in ("CartPole-v1", lambda: gymnasium.make("CartPole-v1"))
    )
    assert by_id | {"env": ""} == made and made["plateau_steps"] and made["keep_best"]
    rules = tomllib.loads(files("fractile.config.presets").joinpath("default.toml").read_text())["rule"]
    assert not any("env" in rule.get("when", {}) for rule in rules)


def test_a_short_run_plays_no_survey():
    assert "trial play" not in dry_run(Request.of(lambda: Paying(lambda *_: 1 / 0), None, {"steps": 5_000}))


def test_slow_steps_get_more_updates_unless_the_steps_are_given():
    def resolved(seconds, **given):
        return fresh_settings(given, "vector", Layers(), {"step_seconds": seconds}).settings.flat()

    fast, slow = resolved(2e-4), resolved(0.01)
    assert fast == resolved(9e-4) and resolved(0.01, steps=60_000) == resolved(2e-4, steps=60_000)
    for name in ("steps_per_update", "target_period_steps", "warmup_steps", "plateau_steps", "steps"):
        assert slow[name] == fast[name] / 16


def test_an_image_must_be_slower_for_that_since_its_updates_are_too():
    def pace(seconds):
        return fresh_settings({}, "image", Layers(), {"step_seconds": seconds}).settings.run.steps_per_update

    assert pace(1.2e-3) == pace(2e-4) == 8 * pace(0.01)


@pytest.mark.parametrize(("first", "later", "steps"), [(10, 1e-5, 20_000), (10, 0.5, 14)])
def test_a_slow_first_step_does_not_make_a_slow_environment(first, later, steps, monkeypatch):
    clock = []
    monkeypatch.setattr(deadline, "now", lambda: first * bool(clock) + later * len(clock))
    survey = surveyed(open_source(lambda: Paying(lambda *_: clock.append(1) or 0), {}), RunSettings(), is_timed=True)
    assert survey.steps == steps and survey.step_seconds == pytest.approx(later)


def test_only_one_large_noisy_category_gets_a_table():
    class Raffle(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(25)

        def __init__(self, space):
            self.observation_space = space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(self.observation_space.shape, int), {}

        def step(self, action):
            return np.zeros(self.observation_space.shape, int), self.np_random.integers(2), True, False, {}

    def hidden(space):
        return tomllib.loads(dry_run(Request.of(lambda: Raffle(space), None, {})))["hidden"]

    assert hidden(gymnasium.spaces.Discrete(200)) == []
    assert hidden(gymnasium.spaces.Discrete(20)) == hidden(gymnasium.spaces.MultiDiscrete([200, 200])) == [64, 64]


def test_minutes_never_allow_more_updates_than_can_be_counted():
    run = fresh_settings({"minutes": 1, "steps_per_update": 0.125}, "vector", Layers()).settings.run
    assert run.steps / run.steps_per_update == 2e9
