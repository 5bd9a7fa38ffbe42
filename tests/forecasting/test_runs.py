"""When a run fits its forecaster, what that costs, and what answers where there is none."""

import itertools
import signal

import pytest
from forecasting.test_forecasts import BRIEF, Wages
from hardy import assert_same_arrays, contents, log_without_timings, stored_arrays

import fractile
from fractile.cli.main import main
from fractile.config.presets.layers import Layers
from fractile.config.presets.resolve import fresh_settings, resumed_settings
from fractile.errors import FractileError, FractileWarning

SHORT = BRIEF | {"forecast_steps": 400, "kappa": 0, "quantiles": 4, "log_period_steps": 32}
SHORT |= {"eval_episodes": 2, "eval_period_steps": 32}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fractile.train(Wages, out=tmp_path_factory.mktemp("whole"), **SHORT)


def with_each_step(call):
    class Watched(Wages):
        def step(self, action):
            call()
            return super().step(action)

    return Watched


def test_the_default_recipe_plays_a_fifth_more_and_the_published_one_nothing():
    def planned(facts=None, **given):
        return fresh_settings(given, "vector", Layers(), facts).settings

    assert [planned(steps=steps).run.forecast_steps for steps in (499, 50_000, 10**7)] == [0, 10_000, 200_000]
    assert (
        planned(recipe="published").run.forecast_steps
        == planned({"logs_alone": True}, dataset="logs-v0").run.forecast_steps
        == 0
    )
    for given, after in (({}, 20_000), ({"forecast_steps": 500}, 500), ({"forecast_steps": 0}, 0)):
        assert resumed_settings({"steps": 100_000}, planned(steps=50_000, **given), "").run.forecast_steps == after


def test_it_plays_its_steps_and_changes_nothing_else(whole, tmp_path):
    counts = []
    for steps in (0, 400):
        made = []
        settings = SHORT | {"forecast_steps": steps}
        fractile.train(with_each_step(lambda made=made: made.append(1)), out=tmp_path / str(steps), **settings)
        counts.append(len(made))
    assert whole.policy.calibration.episodes > 0.7 * 400 / 3
    assert counts[1] - counts[0] == 400 == whole.policy.calibration.steps
    assert_same_arrays(tmp_path / "0", whole.folder, leaving_out=("policy-active/forecaster", "best-active/forecaster"))
    assert log_without_timings(tmp_path / "0") == log_without_timings(whole.folder)
    assert fractile.load(tmp_path / "0").calibration is None
    assert fractile.load(whole.folder).quantiles([0], [0.5]).tolist() == whole.policy.quantiles([0], [0.5]).tolist()


def test_a_run_that_is_interrupted_in_that_play_or_extended_ends_the_same(whole, tmp_path):
    left = [0]

    def count_down():
        left[0] -= 1
        if left[0] == 0:
            signal.raise_signal(signal.SIGINT)

    def arm(metrics, policy):
        left[0] = 100 * (metrics["step"] == 64)

    assert fractile.train(Wages, out=tmp_path, **SHORT | {"steps": 32}).policy.calibration
    with pytest.raises(KeyboardInterrupt):
        fractile.train(with_each_step(count_down), out=tmp_path, callback=arm, **SHORT)
    with pytest.warns(FractileWarning, match="this policy has none.*own head's"):
        fractile.load(tmp_path).quantiles([0], [0.5])
    fractile.train(Wages, out=tmp_path, **SHORT)
    assert_same_arrays(tmp_path, whole.folder, leaving_out=("best-active/forecaster",))

    before = contents(tmp_path)
    assert fractile.train(Wages, out=tmp_path).policy.calibration == whole.policy.calibration
    assert contents(tmp_path) == before
    assert fractile.train(Wages, out=tmp_path, forecast_steps=800).policy.calibration.steps == 800


def test_a_stopped_run_is_fitted_for_its_share_and_a_callbacks_policy_is_not():
    kept = []
    run = fractile.train(Wages, callback=lambda _, policy: not kept.append(policy), **SHORT)
    assert (run.steps, run.policy.calibration.steps, kept[0].calibration) == (32, pytest.approx(200, abs=8), None)
    actor = kept[0].actor()
    actor.act([0])
    with pytest.warns(FractileWarning) as caught:
        actor.forecast([0.5])
    assert "own head's" in str(caught[0].message) and "not the episode's plain total" in str(caught[1].message)
    with pytest.raises(FractileError, match="needs a forecaster"):
        actor.forecast([0.5], steps=2)


def test_an_earlier_best_policy_never_gets_the_last_ones_forecaster(tmp_path):
    class Falling(Wages):
        """Every episode pays less than the one before, so the first policy stays the best."""

        def step(self, action):
            return self.seen()[0], -next(episodes), True, False, {}

    episodes = itertools.count()
    fractile.train(Wages, out=tmp_path / "one", **SHORT | {"steps": 32})
    assert fractile.load(tmp_path / "one", best=True).calibration.steps == 400
    fractile.train(Wages, out=tmp_path / "two", eval_env=Falling, **SHORT)
    with pytest.warns(FractileWarning, match="this policy has none.*own head's"):
        fractile.load(tmp_path / "two", best=True).quantiles([0], [0.5])


def test_the_learners_of_a_tandem_share_the_steps(tmp_path):
    run = fractile.train(Wages, out=tmp_path, **SHORT | {"passive_agent": "dqn", "eval_episodes": 0})
    assert [policy.calibration.steps for policy in run.policies.values()] == pytest.approx([200, 200], abs=8)
    assert any(name.startswith("forecaster") for file, name in stored_arrays(tmp_path) if file == "policy-passive")


def test_another_risk_or_level_says_what_its_forecast_is(whole):
    actor = whole.policy.actor(risk="cvar:0.5")
    actor.act([0])
    with pytest.warns(FractileWarning, match="later actions chosen by mean.*not by cvar:0.5"):
        actor.forecast([0.5])
    policy = fractile.train(Wages, **SHORT | {"episode_risk": "cvar:0.5", "gamma": 1, "eval_episodes": 0}).policy
    actor = policy.actor(episode_risk="cvar:0.1")
    actor.act([0])
    with pytest.warns(FractileWarning, match="not at cvar:0.1.*own head's"):
        actor.forecast([0.5])


def test_with_no_discount_and_no_end_the_run_is_kept_without_one():
    with pytest.warns(FractileWarning, match="No forecaster was fitted, since no episode ended"):
        run = fractile.train(lambda: Wages("never"), **SHORT | {"gamma": 1, "eval_episodes": 0})
    assert run.policy.calibration is None


def test_too_few_steps_are_refused():
    with pytest.raises(FractileError, match="forecast_steps must be 100 or more"):
        fractile.train(Wages, **SHORT | {"forecast_steps": 5})


def test_eval_and_the_report_say_how_often_the_interval_held(whole, tmp_path, capsys):
    where = [str(whole.folder), "--env", "forecasting.test_forecasts:Wages-v0"]
    assert main(["eval", *where, "--episodes", "2"]) == 0
    held = f"On {whole.policy.calibration.episodes} held-out episodes, the 90% interval held the discounted return"
    assert held in capsys.readouterr().out
    assert main(["report", *where, "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert held in page and "<th>The forecaster</th>" in page and "<th>The agent&#39;s own head</th>" in page
