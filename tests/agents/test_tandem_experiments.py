"""How the two learners are bound, update by update."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tiny_agents import COUNTING, STREAM, agent_for, episode, observed, vector_task

import fractile

TASK = vector_task(3, 2)
COMMON = {"head": "scalar", "hidden": (4, 5), "batch_size": 8, "replay_capacity": 16, "target_period_steps": 2}
COMMON |= {"steps_per_update": 1, "warmup_steps": 0}
VECTOR_STEPS = episode(np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32), [1, -2, 0, 3, 1], "terminated")
ACTIONS = [0, 1, 1, 0, 1, 0]


def history(updates=4, parts=None, same_weights=False, **settings):
    """The learners' states after each update, on the first axis."""
    agent = agent_for(TASK, parts, **COMMON | settings)
    params = agent.initial_params(0)
    if same_weights:
        params["passive"] = params["active"]

    def update(state, _):
        state = agent.update(state)
        return state, state.learners

    def run(params):
        return jax.lax.scan(update, observed(agent, agent.init(0, params), VECTOR_STEPS, ACTIONS), length=updates)[1]

    return jax.device_get(jax.jit(run)(params))


def alike(first, second):
    """For each update, whether two trees are equal bit for bit."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return np.all([(a == b).reshape(len(a), -1).all(axis=1) for a, b in pairs], axis=0).tolist()


def test_a_passive_learner_that_reads_the_active_one_leaves_it_and_its_priorities_unchanged():
    alone = history(prioritized=True)
    watched = history(prioritized=True, passive_agent="dqn", passive_loss="q_regression", passive_updates=2)
    assert all(alike(alone["active"], watched["active"]))
    assert_array_equal(watched["passive"].optimizers["values"].count, [2, 4, 6, 8])


def test_equal_learners_stay_equal():
    learners = history(passive_agent="dqn", same_weights=True, prioritized=True)
    assert all(alike(learners["active"], learners["passive"]))


def test_tied_layers_follow_after_every_update_and_reach_the_target_network_at_its_next_copy():
    active, passive = history(passive_agent="dqn", tied_layers=1).values()
    for name in active.params:
        tied = name.startswith("torso.dense.0.")
        assert alike(active.params[name], passive.params[name]) == [tied] * 4
        assert alike(active.target[name], passive.target[name]) == [False, tied, tied, tied]


def test_dueling_ties_both_streams():
    (tie,) = agent_for(TASK, passive_agent="dqn", **COMMON, tied_layers=2, dueling=True).couplings
    layers = {name.rpartition(".")[0] for name in tie.names}
    assert layers == {"torso.dense.0", "head.readout.advantage.hidden", "head.readout.value.hidden"}


def test_a_fork_copies_the_weights_the_target_and_the_optimiser():
    learners = history(passive_agent="dqn", fork_step=2)
    assert alike(learners["active"], learners["passive"]) == [False, False, True, True]


def test_a_frozen_active_learner_stays_at_the_fork_while_the_passive_one_goes_on_from_it():
    settings = {"initializer": "he", "fork_step": 2, "after_fork": "freeze_policy"}  # Biases start at 0.
    learners = history(parts=COUNTING, passive_agent="dqn", passive_updates=3, **settings)
    counts = {name: learner.params["torso.dense.0.bias"][:, 0].tolist() for name, learner in learners.items()}
    assert counts == {"active": [1, 2, 2, 2], "passive": [3, 6, 5, 8]}


@pytest.mark.parametrize(("after_fork", "latest"), [("freeze_policy", 4), ("freeze_data", 1)])
def test_frozen_data_ends_at_the_fork(after_fork, latest):
    agent = agent_for(TASK, **COMMON | {"batch_size": 64}, passive_agent="dqn", fork_step=2, after_fork=after_fork)

    def observe(state, step):
        state = state._replace(steps=state.steps + step.stepped.sum())
        return agent.observe(state, step, np.int32([0]), None), None

    def sampled(params, vector_steps):
        return agent.sample("passive", jax.lax.scan(observe, agent.init(0, params), vector_steps)[0], STREAM)[0].obs[0]

    vector_steps = episode(np.repeat(np.arange(6, dtype=np.float32), 3).reshape(6, 3), [0] * 5, "terminated")
    assert set(np.asarray(jax.jit(sampled)(agent.initial_params(0), vector_steps)).ravel()) == set(range(latest + 1))


def test_the_passive_batch_mixes_a_longer_history_with_its_own_play():
    settings = COMMON | {"batch_size": 200, "replay_capacity": 4, "passive_replay_capacity": 16}
    agent = agent_for(TASK, passive_agent="dqn", passive_own_share=0.25, **settings)
    num_envs = [episode(VECTOR_STEPS.obs[0][:, 0], sign * np.arange(1, 6), "terminated") for sign in (1, -1)]
    vector_steps = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *num_envs)

    def rewards(params, vector_steps):
        def observe(state, step):
            return agent.observe(state, step, np.int32([0, 0]), None), None

        state = jax.lax.scan(observe, agent.init(0, params), vector_steps)[0]
        return [agent.sample(name, state, STREAM)[0].reward for name in ("active", "passive")]

    active, passive = jax.device_get(jax.jit(rewards)(agent.initial_params(0), vector_steps))
    assert set(active) == {4, 5}
    assert set(passive) == {*range(-5, 0), *range(1, 6)}
    assert np.sum(passive < 0) == 50


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tied_layers": 3}, "only 2 first layers alike"),
        ({"tied_layers": 2, "passive_hidden": (4, 6)}, "only 1 first layers alike"),
        ({"fork_step": 5, "passive_head": "table"}, "fork_step"),
        ({"fork_step": 5, "head": "implicit", "passive_first_cosine": 0}, "fork_step"),
        ({"fork_step": 5, "head": "categorical", "passive_value_max": 99}, "fork_step"),
        ({"passive_own_share": 0.01}, "less than one transition"),
    ],
)
def test_learners_that_cannot_be_bound_are_refused(settings, cause):
    with pytest.raises(fractile.FractileError, match=cause):
        agent_for(TASK, passive_agent="dqn", **COMMON | settings)
