"""A score says where its episodes were cut, and a task with no end is scored by the step."""

import math

import pytest
from hardy import TINY, Counter, assert_same_arrays, log_without_timings

import fractile
from fractile.errors import FractileWarning

SETTINGS = TINY | {"steps": 4_000, "envs": 4, "steps_per_update": 200, "log_period_steps": 1_000, "progress": False}
SETTINGS |= {"eval_episodes": 2, "eval_period_steps": 2_000}


def test_it_is_scored_by_the_step_within_its_share_and_resumes_exactly(tmp_path):
    envs = []

    def counted():
        env = Counter(length=math.inf)
        step, env.made = env.step, 0

        def counting(action):
            env.made += 1
            return step(action)

        env.step = counting
        return envs.append(env) or env

    run = fractile.train(counted, out=tmp_path / "whole", **SETTINGS)
    assert [row["train/reward_per_step"] for row in run.metrics] == [1] * 4
    assert [run.metrics[-1][f"eval/{name}"] for name in ("reward_per_step", "cut_short", "return")] == [1, 2, 100]
    assert sum(env.made for env in envs) == 4_000 + 10_000 + 0.2 * 4_000  # One full episode shows that none ends.
    fractile.train(counted, out=tmp_path / "cut", callback=lambda row, _: row["step"] == 3_000, **SETTINGS)
    assert_same_arrays(fractile.train(counted, out=tmp_path / "cut").folder, run.folder)
    assert log_without_timings(tmp_path / "cut") == log_without_timings(run.folder)


def test_a_long_episode_is_played_whole_before_training_has_seen_one_end():
    row = fractile.train(lambda: Counter(length=1_500), **SETTINGS).metrics[-1]
    assert row["eval/return"] == 1_500 and "eval/cut_short" not in row


def test_a_run_warns_where_only_some_episodes_were_cut():
    lengths = iter([3, 99] * 9)
    with pytest.warns(FractileWarning, match="1 episodes of the last evaluation were cut short"):
        run = fractile.train(lambda: Counter(length=next(lengths)), eval_max_steps=10, **SETTINGS)
    assert run.metrics[-1]["eval/cut_short"] == 1 and "eval/reward_per_step" not in run.metrics[-1]
