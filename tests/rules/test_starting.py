"""A run that starts from a rule, a policy or logs."""

import gymnasium
import numpy as np
import pytest
from hardy import FIXTURES, TINY, Counter, assert_same_arrays, contents, stored_arrays

import fractile
from benchmarks.tasks.lost_sales import LostSales, daily_cost
from benchmarks.tasks.rule_tasks import Erratic, Lock, base_stock
from fractile import FractileError

START = TINY | {"warmup_steps": 100, "pretraining_updates": 100, "cql": 20, "imitation_steps": 400, "progress": False}
START |= {"average_share": 0.5, "learning_rate": 0.01, "epsilon_start": 0, "epsilon_end": 0, "rule_epsilon": 0}


class Recorded(Counter):
    def __init__(self):
        super().__init__(length=2)
        self.played = []

    def step(self, action):
        self.played.append((int(self.count[0]), int(action)))
        return super().step(action)


def first_one(obs):
    return int(obs[0] == 0)


def stop_at(step):
    return lambda metrics, _: metrics["step"] >= step


def test_it_plays_like_the_rule_from_its_first_step_and_after_the_warm_up():
    env = Recorded()
    run = fractile.train(env, init_from=first_one, **START)
    assert env.played == [(0, 1), (1, 0)] * 100
    assert run.metrics[0]["step"] == 100 and run.settings["init_from"] == "<the rule first_one>"


def test_a_resumed_run_is_the_same_and_needs_its_rule_no_longer(tmp_path):
    settings = START | {"rule_epsilon": 0.3, "epsilon_start": 0.3}
    whole = fractile.train(Counter(), init_from=first_one, out=tmp_path / "whole", **settings)
    fractile.train(Counter(), init_from=first_one, out=tmp_path / "cut", callback=stop_at(140), **settings)
    assert_same_arrays(whole.folder, fractile.train(Counter(), out=tmp_path / "cut", progress=False).folder)


def test_the_policy_is_the_average_of_the_weights_and_training_does_not_read_it(tmp_path):
    settings, latest = TINY | {"log_period_steps": 4, "progress": False}, []
    plain = fractile.train(Counter(), callback=lambda row, own: latest.append((row["updates"], own)), **settings)
    run = fractile.train(Counter(), out=tmp_path, **settings | {"average_share": 0.25})
    name = next(name for name in plain.policy._record.params if name.startswith("head.") and "weight" in name)
    average = 0
    for updates, policy in filter(lambda own: own[0], latest):
        average += (np.asarray(policy._record.params[name]) - average) / max(1, 0.25 * updates)
    for policy in (run.policy, fractile.load(tmp_path)):
        np.testing.assert_allclose(policy._record.params[name], average, atol=1e-6)
    online = stored_arrays(tmp_path)["learner-active", f"online.{name}"]
    np.testing.assert_allclose(online, plain.policy._record.params[name], atol=1e-6)
    assert np.abs(online - average).max() > 1e-4


def test_a_policy_or_its_file_acts_from_the_first_step(tmp_path):
    policy, env = fractile.train(Recorded(), init_from=first_one, **START).policy, Recorded()
    policy.save(tmp_path / "policy.fractile")
    for given in (policy, tmp_path / "policy.fractile"):
        fractile.train(env, init_from=given, **START | {"steps": 120, "pretraining_updates": 0, "learning_rate": 0})
    assert env.played == [(0, 1), (1, 0)] * 120


def test_another_policy_is_refused_for_the_same_folder(tmp_path):
    first, second = (fractile.train(Counter(), **TINY | {"seed": seed}).policy for seed in range(2))
    for _ in range(2):
        fractile.train(Counter(), init_from=first, out=tmp_path, **TINY)
    with pytest.raises(FractileError, match="init_from"):
        fractile.train(Counter(), init_from=second, out=tmp_path, **TINY)


def test_a_rule_plays_a_compiled_environment():
    asked, settings = [], START | {"steps": 120, "pretraining_updates": 20}
    run = fractile.train("MinAtar/Breakout-v1", init_from=lambda obs: asked.append(obs.shape) or 2, **settings)
    assert set(asked) == {(10, 10, 4)} and len(asked) == 101
    assert run.policy.act(np.zeros((10, 10, 4), bool)) == 2


def test_live_play_keeps_the_logs_in_a_replay_of_their_own(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    collector = minari.DataCollector(gymnasium.wrappers.TransformObservation(Counter(length=2), np.copy, None))
    for episode in range(30):
        collector.reset(seed=episode)
        collector.step(1)
        collector.step(0)
    with pytest.warns(UserWarning):
        collector.create_dataset("counts-v0")
    settings = START | {"dataset": "counts-v0", "live": True, "warmup_steps": 20, "replay_capacity": 64}
    whole = fractile.train(env := Recorded(), out=tmp_path / "whole", **settings)
    assert env.played == [(0, 1), (1, 0)] * 100
    assert np.sum(stored_arrays(whole.folder)["replay-logs-0", "reward"]) == 60
    fractile.train(Recorded(), out=tmp_path / "cut", callback=stop_at(100), **settings)
    assert_same_arrays(whole.folder, fractile.train(Recorded(), out=tmp_path / "cut", progress=False).folder)
    fractile.train(env := Recorded(), dataset="counts-v0", steps=64, hidden=[4], eval_episodes=0, progress=False)
    assert env.played == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init_from": 3}, "takes a policy"),
        ({"init_from": f"{__name__}:first_on"}, "has no first_on"),
        ({"init_from": lambda _: 5}, "does not fit"),
        ({"init_from": "<the rule first_one>"}, "Give it again"),
        ({"init_from": fractile.load(FIXTURES / "pole")}, "observations of init_from"),
        ({"warmup_policy": "rule"}, "needs a rule"),
        ({"live": True}, "this run has none"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(FractileError, match=message):
        fractile.train(Counter(), out=tmp_path / "run", **START | options)
    assert not contents(tmp_path)


@pytest.mark.long
@pytest.mark.usefixtures("optimized_loops")
class TestAtTheDefaults:
    QUICK = {"forecast_steps": 0, "progress": False}  # noqa: RUF012

    def test_no_policy_is_much_worse_than_base_stock_and_the_last_is_better(self):
        costs = []

        def score(metrics, policy):
            if "eval/return" in metrics:
                costs.append(daily_cost(policy.act) / daily_cost(base_stock))

        fractile.train(LostSales, init_from=base_stock, steps=100_000, callback=score, **self.QUICK)
        assert len(costs) >= 10 and max(costs) < 1.03 and costs[-1] < 0.98

    def test_a_rule_that_seldom_opens_a_lock_leads_to_a_policy_that_does(self):
        rule = Erratic(Lock().digit, 0.15, 4)
        policy = fractile.train(Lock, init_from=rule, steps=50_000, **self.QUICK).policy
        result = fractile.evaluate(policy, Lock, 200, against=rule)
        assert result.mean == 1 and result.against.mean < 0.2

    def test_an_actor_starts_as_its_rule(self):
        def swing(obs):
            return [np.clip(40 * obs[1] - 0.1, -0.7, 0.7)]

        env, first = "MountainCarContinuous-v0", lambda *_: True
        policy = fractile.train(env, init_from=swing, steps=40_000, callback=first, **self.QUICK).policy
        result = fractile.evaluate(policy, env, 30, against=swing)
        assert policy._record.step == 10_000 and result.against.mean > 80 and abs(result.gain) < 3
