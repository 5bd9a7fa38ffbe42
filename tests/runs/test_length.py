"""Runs that size themselves, runs on a budget of time, and extended runs."""

import gymnasium
import numpy as np
import pytest
from learning.tiny_runs import PLAIN, checkpoint_arrays, differing, without_timings

import fractile
from fractile.config.settings.run import RunSettings
from fractile.policies.policy import record_of
from fractile.reports.reading.records import groups_of, read_records
from fractile.system import deadline
from fractile.training.length.periods import Period
from fractile.training.length.plateau import Look, flat_since
from fractile.training.storage.checkpoint import Checkpoint
from fractile.training.storage.folder import RunFolder

SETTLING = PLAIN | {"settle_share": 0.5, "learning_rate_decay": 0.01, "log_period_steps": 40}
del SETTLING["learning_rate_decay_steps"]
SIZED = SETTLING | {"steps": 20_000, "plateau_steps": 480}


class Lever(gymnasium.Env):
    """Episodes of one step. Action 1 pays after the copy's step `first`, and after `turn` action 0 does."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, first=0, turn=np.inf):
        self.first, self.turn, self.steps = first, turn, 0

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        paid = self.steps > self.first and action == (self.steps <= self.turn)
        return np.ones(1, np.float32), float(paid), True, False, {}


def train(env=Lever, **settings):
    return fractile.train(env, progress=False, **settings)


def rates(run, after=0):
    return [row["learning_rate"] / PLAIN["learning_rate"] for row in run.metrics if row["step"] > max(after, 64)]


def looks(scores):
    return [Look(1_000 * count, 0, 10 * total, 10 * count) for count, total in enumerate(np.cumsum(scores), 1)]


def test_a_plateau_needs_a_rise_and_then_no_gain_beyond_the_noise():
    noise = np.random.default_rng(0).normal(size=100)
    assert flat_since(looks(np.arange(100) + noise), 10_000) is None
    assert 30_000 <= flat_since(looks(np.minimum(np.arange(100), 30) + noise), 10_000) <= 50_000
    assert flat_since(looks(np.minimum(np.arange(100), 30) + noise), 80_000) is None
    assert flat_since(looks(np.full(100, -200.1)), 10_000) is None
    assert flat_since(looks(np.arange(100) == 90), 5_000) is None


def test_a_task_with_no_end_is_judged_by_its_reward_per_step():
    def endless(rewards):
        return [Look(1_000 * count, 1_000 * total, 0, 0) for count, total in enumerate(np.cumsum(rewards), 1)]

    assert flat_since(endless(np.arange(60)), 10_000) is None
    assert 20_000 <= flat_since(endless(np.minimum(np.arange(60), 20)), 10_000) <= 26_000


def test_a_growing_period_doubles_with_the_run():
    period, due = Period.of("eval", RunSettings(eval_period_steps=10, growing_periods=("eval",))), [0]
    while due[-1] < 160:
        due.append(period.next_after(due[-1]))
    assert due == [0, 10, 20, 30, 40, 60, 80, 120, 160]
    assert Period.of("log", RunSettings(log_period_steps=10, growing_periods=("eval",))).next_after(1_000) == 1_010


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("sized"), **SIZED)


def test_a_run_learns_at_its_full_rate_then_settles_stops_and_says_why(sized):
    assert 672 < sized.steps < 2_500 and sized.policy.act([1]) == 1
    assert f"ended at step {sized.steps:,}, since its training score had not risen" in sized.stopped
    whole = len(rates(sized)) * 2 // 3
    assert rates(sized)[:whole] == pytest.approx([1] * whole) and rates(sized)[-1] < 0.05


def test_a_report_knows_where_such_a_run_ends_and_keeps_budgets_apart(sized, tmp_path):
    train(out=tmp_path / "cut", callback=lambda row, _: row["step"] >= 80, **SIZED)
    train(out=tmp_path / "timed", callback=lambda row, _: True, minutes=60, **SIZED)
    records = read_records([sized, sized.folder, tmp_path / "cut", tmp_path / "timed"])[0]
    assert [record.is_finished for record in records] == [True, True, False, False]
    assert [len(group.records) for group in groups_of(records)] == [3, 1]


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_it_resumes_exactly_before_and_after_it_has_decided_to_end(sized, share, tmp_path):
    stopped = train(out=tmp_path, callback=lambda row, _: row["step"] >= share * sized.steps - 40, **SIZED)
    resumed = train(out=tmp_path, **SIZED)
    assert stopped.steps < resumed.steps == train(out=tmp_path).steps == sized.steps
    assert without_timings(resumed.metrics) == without_timings(sized.metrics)
    assert not differing(*(checkpoint_arrays(own)["policy-active"] for own in (tmp_path, sized.folder)))


def test_it_waits_for_a_late_first_reward_and_otherwise_ends_at_its_ceiling(sized):
    late = train(lambda: Lever(first=sized.steps // 2), **SIZED)  # Each of four copies takes a quarter of the steps.
    assert 2 * sized.steps < late.steps < 20_000 and late.policy.act([1]) == 1
    never = train(lambda: Lever(first=np.inf), **SIZED | {"steps": 3_000})
    assert never.steps == 3_000 and "its ceiling" in never.stopped


@pytest.mark.parametrize("first", [{"steps": 400}, {"steps": 20_000, "plateau_steps": 480}])
def test_an_extended_run_learns_at_the_full_rate_and_settles_again(first, tmp_path):
    before = train(out=tmp_path, **SETTLING | first)
    after = train(out=tmp_path, steps=before.steps + 200)
    assert rates(before)[-1] < 0.05 and after.stopped == "" and 0 <= after.steps - before.steps - 200 < 4
    assert rates(after, before.steps)[:2] == pytest.approx([1, 1]) and rates(after)[-1] < 0.05


def test_a_decay_that_the_user_gave_is_never_moved(tmp_path):
    train(out=tmp_path, **SETTLING | {"steps": 400, "learning_rate_decay_steps": 336})
    assert rates(train(out=tmp_path, steps=600), 400) == pytest.approx([0.01] * 5, abs=1e-6)


class Ticking(Lever):
    """Each step moves a made-up clock, so that the test times nothing."""

    now = 0.0

    def step(self, action):
        Ticking.now += 0.05
        return super().step(action)


def test_minutes_bound_the_whole_run_and_more_of_them_extend_it(monkeypatch, tmp_path):
    monkeypatch.setattr(Ticking, "now", 0.0)
    monkeypatch.setattr(deadline, "now", lambda: Ticking.now)
    timed = SETTLING | {"minutes": 2, "steps": 10**6, "eval_episodes": 10, "forecast_steps": 2_000, "envs": 1}
    run = train(Ticking, out=tmp_path, **timed)
    assert 108 < Ticking.now <= 120 and "since minutes is 2" in run.stopped
    assert rates(run)[0] == pytest.approx(1) and rates(run)[-1] < 0.05 and run.policy.calibration
    assert train(Ticking, out=tmp_path, **timed).steps == run.steps
    longer = train(Ticking, out=tmp_path, minutes=3)
    assert 165 < Ticking.now <= 180 and rates(longer, run.steps)[0] == pytest.approx(1)


def test_a_run_that_is_late_still_fits_its_forecaster(monkeypatch):
    def stall(row, policy):
        Ticking.now += 500 * (row["step"] == 1_200)

    monkeypatch.setattr(Ticking, "now", 0.0)
    monkeypatch.setattr(deadline, "now", lambda: Ticking.now)
    timed = {"minutes": 2, "steps": 10**6, "forecast_steps": 2_000, "envs": 1}
    run = train(Ticking, callback=stall, **SETTLING | timed)
    assert Ticking.now > 500 and run.policy.calibration


def test_a_contest_for_the_best_policy_keeps_to_its_share_of_the_minutes(monkeypatch, tmp_path):
    monkeypatch.setattr(Ticking, "now", 0.0)
    monkeypatch.setattr(deadline, "now", lambda: Ticking.now)
    timed = {"minutes": 4, "steps": 10**6, "eval_episodes": 10, "eval_period_steps": 1_600, "envs": 1}
    train(Ticking, out=tmp_path, **SETTLING | timed | {"keep_best": True})
    episodes = Checkpoint(RunFolder(tmp_path)).status.best["active"]["episodes"]
    assert episodes == pytest.approx(0.015 * 240 / 0.05, abs=1)  # With no clock it would be 100.


def test_long_episodes_leave_most_of_the_minutes_to_training(monkeypatch):
    class Long(Ticking):
        def step(self, action):
            obs, reward, *_ = super().step(action)
            return obs, reward, False, self.steps % 50 == 0, {}

    monkeypatch.setattr(Ticking, "now", 0.0)
    monkeypatch.setattr(deadline, "now", lambda: Ticking.now)
    timed = {"minutes": 4, "steps": 10**6, "eval_episodes": 2, "envs": 1, "keep_best": True, "forecast_steps": 0}
    run = train(Long, **SETTLING | timed | {"eval_period_steps": 400, "growing_periods": ["eval"]})
    assert Ticking.now <= 240 and run.steps * 0.05 > 0.78 * 240  # An evaluation takes 2% of them.


def test_one_slow_moment_does_not_lower_the_rate_for_the_rest_of_the_run(monkeypatch):
    def stall(row, policy):
        Ticking.now += 15 * (row["step"] == 120)

    monkeypatch.setattr(Ticking, "now", 0.0)
    monkeypatch.setattr(deadline, "now", lambda: Ticking.now)
    run = train(Ticking, callback=stall, **SETTLING | {"minutes": 1, "steps": 10**6, "envs": 1})
    assert rates(run, run.steps // 3)[0] == pytest.approx(1) and rates(run)[-1] < 0.05


@pytest.mark.parametrize("turn", [100, np.inf])
def test_the_runs_policy_is_an_earlier_one_only_if_that_is_clearly_better(turn, tmp_path):
    """The task turns round in training, and not in evaluation."""
    settings = SETTLING | {"steps": 1_600, "keep_best": True, "eval_episodes": 4, "eval_period_steps": 400}
    settings |= {"replay_capacity": 200, "forecast_steps": 200}
    run = train(lambda: Lever(turn=turn), eval_env=Lever, out=tmp_path, **settings)
    for policy in (run.policy, fractile.load(tmp_path), train(Lever, out=tmp_path).policy):
        assert policy.act([1]) == 1 and (record_of(policy).step < 1_600) == (turn == 100) and policy.calibration
    latest = fractile.load(tmp_path, best=False)
    assert (record_of(latest).step, latest.act([1])) == (1_600, turn != 100)
    assert train(Lever, out=tmp_path, steps=1_604).metrics[-1]["step"] == 1_604


@pytest.mark.long
def test_cartpole_with_no_setting_and_no_id_is_solved_and_stops_early(optimized_loops):
    run = train(lambda: gymnasium.make("CartPole-v1"))
    assert run.steps < 200_000 and "no episode terminated any more" in run.stopped
    assert fractile.evaluate(run.policy, "CartPole-v1", 20).mean >= 475
