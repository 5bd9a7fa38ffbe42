"""Evaluations, the best policy, callbacks, and wrappers that keep statistics."""

from types import SimpleNamespace

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from envs.users_envs import Gauge, normalised
from hardy import TINY, Counter, assert_same_arrays, log_without_timings
from scipy import stats

import fractile
from fractile.config.settings.run import RunSettings
from fractile.errors import FractileWarning
from fractile.training.best import better_of, further_episodes
from fractile.training.evaluation.result import Evaluation
from fractile.training.stopping import stop_by_callbacks

QUIET = TINY | {"progress": False}


def result_of(returns):
    return Evaluation(np.asarray(returns, float), np.ones(len(returns), int), 0, ())


def test_the_worked_figures_of_an_evaluation():
    result = result_of([4, -10, 0, 2, 9])
    assert result.interval == pytest.approx(stats.t.interval(0.95, 4, 1, stats.sem(result.returns)))
    assert result.quantiles([0, 0.5, 1]).tolist() == [-10, 2, 9]
    assert [result.cvar(level) for level in (0.01, 0.3, 1)] == pytest.approx([-10, -10 / 1.5, 1])
    assert result_of([3]).interval == (-np.inf, np.inf)
    with pytest.raises(fractile.FractileError, match="at most 1"):
        result.cvar(10)


def test_luck_in_ten_episodes_seldom_makes_the_best_policy():
    """A gamble pays 1 but for a rare large loss, and is worth -1.1. One policy of ten is safe, and pays 0.8."""
    run, by_luck, confirmed = RunSettings(eval_episodes=10), 0, 0
    for seed in range(50):
        generator = np.random.default_rng(seed)

        def play(policy, episodes, generator=generator):
            return result_of([0.8] * episodes if policy.safe else np.where(generator.random(episodes) < 0.1, -20, 1))

        policies = [SimpleNamespace(safe=number == 4, check=None) for number in range(10)]
        best, logged = None, [play(policy, 10) for policy in policies]
        for policy, result in zip(policies, logged):
            episodes = int(further_episodes(result, run, run.eval_max_steps))
            best = better_of(best, policy, result, episodes, run.eval_max_steps, play)
        by_luck += np.argmax([result.mean for result in logged]) == 4
        confirmed += best.policy.safe
    assert by_luck < 5 and confirmed == 50


@pytest.mark.parametrize(("returns", "further", "plays"), [([5, 6, 7], 3, 0), ([5, 6, 7], 4, 2), ([-5, 6, 17], 3, 2)])
def test_a_clear_lead_needs_no_contest_that_would_be_as_short_as_the_log(returns, further, plays):
    early, late, played = SimpleNamespace(check=None), SimpleNamespace(check=None), []

    def play(policy, episodes):
        played.append(policy)
        return result_of([float(policy is late)] * episodes)

    best = better_of(None, early, result_of([0, 0, 0]), further, 100, play)
    assert better_of(best, late, result_of(returns), further, 100, play).policy is late and len(played) == plays


@pytest.mark.parametrize(
    ("answer", "stops"),
    [
        (True, True),
        (np.True_, True),
        (jnp.array(True), True),
        (False, False),
        (None, False),
        (7, False),
        ("id", False),
        (object(), False),
        (np.ones(2, bool), False),
    ],
)
def test_only_true_stops_and_every_callback_is_called(answer, stops):
    rows = []
    said = stop_by_callbacks([lambda *_: answer, lambda row, _: rows.append(row)], {"step": 5}, None)
    assert rows == [{"step": 5}] and bool(said) == stops


class Succeeding(Counter):
    def info(self):
        return {"is_success": self.np_random.random() < 0.5}


def test_a_callback_says_that_it_stopped_the_run_and_the_figures_resume_exactly(tmp_path, capsys):
    def enough(row, policy):
        return row["step"] == 60

    settings = TINY | {"eval_episodes": 2, "eval_period_steps": 20, "checkpoint_period_steps": 7}
    assert (
        "The callback enough stopped"
        in fractile.train(Succeeding, out=tmp_path / "a", callback=[enough], **settings).stopped
    )
    assert "The callback enough stopped the run at step 60" in capsys.readouterr().err
    assert not fractile.train(Succeeding, out=tmp_path / "a").stopped
    fractile.train(Succeeding, out=tmp_path / "b", **settings)
    assert_same_arrays(tmp_path / "a", tmp_path / "b")
    assert log_without_timings(tmp_path / "a") == log_without_timings(tmp_path / "b")


def vector_normalised():
    return gymnasium.wrappers.vector.NormalizeObservation(gymnasium.vector.SyncVectorEnv([Gauge]))


@pytest.mark.parametrize(("make", "workers"), [(normalised, 0), (normalised, 1), (vector_normalised, 0)])
def test_evaluation_sees_what_training_saw_through_a_normalising_wrapper(make, workers, tmp_path):
    settings = QUIET | {
        "steps": 900,
        "learning_rate": 0.02,
        "steps_per_update": 1,
        "eval_episodes": 1,
        "workers": workers,
    }
    settings |= {"replay_capacity": 300, "log_period_steps": 0, "hidden": (16,)}
    with pytest.warns(FractileWarning, match="NormalizeObservation keeps running statistics"):
        fractile.train(make, out=tmp_path, **settings)
    fresh = make()
    for best in (False, True):
        assert fractile.evaluate(fractile.load(tmp_path, best=best), fresh, 30).mean == 1
    assert fresh.obs_rms.count < 9  # It has its own statistics back.
