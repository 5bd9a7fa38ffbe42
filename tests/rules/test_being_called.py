"""`fractile.online`."""

import importlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hardy import TINY, manifest, stored_arrays

import fractile
from fractile import FractileError
from fractile.cli.main import main

SPACES = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2, start=5)
QUIET = TINY | {"progress": False}


def episode(agent, length=3, **given):
    """Action 6 pays 1."""
    action = agent.act([0], **given)
    for count in range(1, length):
        action = agent.act([count], reward=action - 5, **given)
    agent.end([length], reward=action - 5, terminated=True)


def test_it_learns_logs_evaluates_and_forecasts_as_train_does(tmp_path):
    settings = QUIET | {"steps": 800, "learning_rate": 0.01, "gamma": 0.5, "eval_episodes": 2, "forecast_steps": 600}
    with fractile.online(*SPACES, out=tmp_path, **settings) as agent:
        while not agent.finished:
            episode(agent)
        assert agent.act([0]) == 6
    assert agent.steps == 800 and agent.run.metrics[-1]["eval/return"] == 3
    assert {row["train/length"] for row in agent.run.metrics} == {3}
    assert agent.policy.calibration.episodes > 0
    np.testing.assert_array_equal(fractile.load(tmp_path).q_values([1]), agent.policy.q_values([1]))


def test_each_reward_is_stored_with_the_action_that_earned_it_in_a_task_with_no_end(tmp_path):
    with fractile.online(*SPACES, out=tmp_path, **QUIET) as agent:
        played = [agent.act([0])]
        while not agent.finished:
            played.append(agent.act([len(played)], reward=len(played) * played[-1]))
    replay = {name: array for (file, name), array in stored_arrays(tmp_path).items() if file == "replay-active-0"}
    assert replay["obs.0"][:200, 0].tolist() == list(range(200))
    assert (replay["action"][:200] + 5).tolist() == played[:200]
    assert replay["reward"][:200].tolist() == [(step + 1) * played[step] for step in range(200)]


def test_episodes_of_one_decision_need_their_reward_and_no_last_observation():
    with fractile.online(*SPACES, **QUIET | {"learning_rate": 0.01}) as agent:
        with pytest.raises(FractileError, match="100 episodes in a row have had no reward"):
            while True:
                agent.act([0])
                agent.end()
        agent.end(reward=0, terminated=True)
        while not agent.finished:
            agent.end(reward=agent.act([0]) - 5, terminated=True)
    assert agent.policy.act([0]) == 6


def test_masks_are_obeyed():
    with fractile.online(*SPACES, **QUIET) as agent:
        played = {agent.act([0], [False, True], reward=0 if step else None) for step in range(220)}
    assert played == {6} and agent.finished


@pytest.mark.parametrize("leave", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_saves_the_run_and_the_same_program_goes_on(leave, tmp_path):
    threads, handler = threading.active_count(), signal.getsignal(signal.SIGINT)
    with pytest.raises(leave), fractile.online(*SPACES, out=tmp_path, **QUIET) as agent:
        for _ in range(17):
            episode(agent)
        signal.raise_signal(signal.SIGINT) if leave is KeyboardInterrupt else 1 / 0
    assert (threading.active_count(), signal.getsignal(signal.SIGINT)) == (threads, handler)
    assert manifest(tmp_path)["standing"]["step"] == 51
    with fractile.online(*SPACES, out=tmp_path, **QUIET) as agent:
        agent.act([0])
        assert agent.steps == 51
        agent.end()
        while not agent.finished:
            episode(agent)
    assert [row["step"] for row in agent.run.metrics] == list(range(20, 201, 20))


def test_wrong_calls_are_refused_by_name_and_may_be_made_again():
    def refused(message, call, *given, **named):
        with pytest.raises(FractileError, match=message):
            call(*given, **named)

    agent = fractile.online(*SPACES, **QUIET)
    refused("only inside `with", agent.act, [0])
    with agent, ThreadPoolExecutor(1) as pool:
        refused("no episode under way", agent.end)
        refused("starts an episode", agent.act, [0], reward=1)
        refused("shape", agent.act, [1, 2])
        agent.act([0])
        refused("fits 32 bits", agent.act, [1], reward=1e39)
        refused("needs the last action's reward", agent.act, [1])
        refused("must be a finite number", agent.act, [1], reward=float("nan"))
        refused("shape", agent.act, [1, 2], reward=0)
        refused("mask comes with some calls", agent.act, [1], [True, True], reward=0)
        refused("needs the last reward", agent.end, terminated=True)
        refused("from the thread that entered", pool.submit(agent.act, [1], reward=0).result)
        agent.end([1], reward=0, truncated=True)
        while not agent.finished:
            episode(agent)
    refused("Afterwards, use agent.policy", agent.act, [0])
    refused("has been used", agent.__enter__)
    refused("two Gymnasium spaces", fractile.online, 4, 2)


@pytest.mark.long
@pytest.mark.usefixtures("optimized_loops")
def test_the_guide_leads_from_a_simpy_model_and_its_rule_to_a_better_policy_under_onnx(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    shop = importlib.import_module("job_shop")
    shop.train(progress=False)
    assert main(["export", "runs/job-shop", "--out", "job-shop.onnx"]) == 0
    today, gain = shop.compare()
    assert gain > 0.2 * today > 0
