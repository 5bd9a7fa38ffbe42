import from_papers
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy_learner import NumpyNetwork, shaken
from tiny_agents import STREAM, agent_for, tabular_task, vector_task, with_table

from fractile.config.settings.learner import LearnerSettings
from fractile.timestep import VectorStep

ENVS = 4_000


def actor(agent, params, obs, mask):
    episodes, vector_step = agent.start_episodes(), VectorStep.showing((obs[:, 0],), mask)
    act = jax.jit(
        lambda step, params: agent.act({"active": params}, episodes, vector_step, STREAM._replace(counter=step))[1]
    )
    return lambda step: np.asarray(act(step, params))


def test_play_is_random_in_warm_up_and_then_follows_epsilon_always_among_legal_actions():
    schedule = {"warmup_steps": 100, "epsilon_start": 0.8, "epsilon_end": 0.2, "epsilon_decay_steps": 1_000}
    agent = agent_for(tabular_task(1, 3, masked=True), head="scalar", hidden=(), envs=ENVS, **schedule)
    mask = np.tile([True, False, True], (ENVS, 1))
    act = actor(agent, with_table({}, [[0, 9, 1]]), np.zeros((ENVS, 1), np.int32), mask)
    for step, epsilon in ((99, 1), (100, 0.8), (600, 0.5), (9_000, 0.2)):
        assert 1 not in act(step)
        assert_allclose(np.mean(act(step) == 0), epsilon / 2, atol=0.025)


@pytest.mark.parametrize(("risk", "action"), [("mean", 1), ("cvar:0.25", 0)])
def test_training_acts_on_the_risk_measure(risk, action):
    agent = agent_for(tabular_task(1, 2), head="table", quantiles=4, hidden=(), risk=risk, epsilon_end=0)
    safe_and_risky = with_table({}, [[[1, 1, 1, 1], [3, -3, 3, 3]]])
    assert actor(agent, safe_and_risky, np.zeros((1, 1), np.int32), None)(10**6) == [action]


def test_information_directed_play_minimises_the_information_ratio_and_ignores_epsilon():
    settings = {"head": "table", "quantiles": 5, "hidden": (6,), "exploration": "information", "ensemble": 7}
    agent = agent_for(vector_task(3, 4, masked=True), envs=200, epsilon_end=1, **settings)
    learner, rng = agent.learners["active"], np.random.default_rng(0)
    params, obs = shaken(learner.architecture.init(0), 1), rng.normal(size=(200, 3))
    mask = ~np.eye(4, dtype=bool)[rng.integers(4, size=200)]
    network = NumpyNetwork(LearnerSettings(**settings), params)
    members, variance = network.members(obs).swapaxes(0, 1), network.atoms(obs, None)[0].var(axis=-1)
    ratios = np.array([from_papers.information_ratio(*state) for state in zip(members, variance, mask)])
    expected = from_papers.legal(-ratios, mask).argmax(axis=1)
    assert (expected != from_papers.legal(members.mean(axis=1), mask).argmax(axis=1)).any()
    assert actor(agent, params, obs[:, None], mask)(10**6).tolist() == expected.tolist()


def test_noisy_layers_explore_without_epsilon():
    agent = agent_for(tabular_task(1, 3), head="scalar", hidden=(), noisy=True, epsilon_end=0)
    params = with_table(agent.initial_params(0)["active"], [[0, 0.1, 0]])
    act = actor(agent, params, np.zeros((1, 1), np.int32), None)
    assert {int(act(10**6 + step)[0]) for step in range(30)} == {0, 1, 2}
