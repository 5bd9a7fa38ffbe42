"""Worked targets, from vector steps through the replay, on networks that are tables."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy_learner import shaken
from tiny_agents import (
    CLOCK,
    DESCENT,
    STREAM,
    agent_for,
    episode,
    learner_state,
    observed,
    random_batch,
    tabular_task,
    vector_task,
    with_table,
)


def first_target(online, target, rewards=(0,), masks=None, ending="truncated", clock=CLOCK, **settings):
    """The target atoms of action 0 at the start of one episode. `online` and `target` hold for every state."""
    states = len(rewards) + 1
    task = tabular_task(states, len(online), masks is not None)
    agent = agent_for(task, hidden=(), replay_capacity=16, batch_size=32, **{"head": "scalar"} | settings)
    learner = agent.learners["active"]
    tables = [with_table(learner.architecture.init(0), [table] * states) for table in (online, target)]

    def targets(tables, vector_steps):
        state = observed(agent, agent.init(0, {"active": tables[0]}), vector_steps, [0] * states)
        batch, _ = agent.sample("active", state, STREAM)
        return batch.obs[0][:, 0], learner.target(learner.context(learner_state(learner, *tables), batch, clock))

    obs, atoms = jax.device_get(jax.jit(targets)(tables, episode(range(states), rewards, ending, masks)))
    return atoms.values[list(obs).index(0)]


def test_one_next_action_serves_every_quantile():
    table = [[0, 10], [4, 4]]
    assert_allclose(first_target(table, table, head="table", quantiles=2, gamma=0.5), [0, 5])


@pytest.mark.parametrize(("elapsed_steps", "expected"), [(0, [0, 10]), (55, [0, 10]), (65, [2, 2]), (500, [2, 2])])
def test_training_moves_from_the_mean_to_the_risk_measure(elapsed_steps, expected):
    table, clock = [[0, 10], [2, 2]], CLOCK._replace(elapsed_steps=elapsed_steps)
    settings = {"head": "table", "quantiles": 2, "gamma": 1, "risk": "cvar:0.5", "risk_ramp_steps": 100}
    assert_allclose(first_target(table, table, clock=clock, **settings), expected)


@pytest.mark.parametrize(("double", "expected"), [(True, 0), (False, 5)])
def test_double_q_selects_with_the_online_network(double, expected):
    assert_allclose(first_target([2, 1], [0, 5], double=double, gamma=1), [expected])


@pytest.mark.parametrize(
    ("steps", "settings", "expected"), [(2, {}, 0.9), (1, {"double": True}, 0.9), (3, {"n_step": 3}, 0.729)]
)
def test_the_bootstrap_action_is_legal_in_the_state_where_the_window_ends(steps, settings, expected):
    masks = [[1, state != settings.get("n_step", 1)] for state in range(steps + 1)]
    assert_allclose(first_target([1, 100], [1, 100], [0] * steps, masks, gamma=0.9, **settings), [expected], 1e-6)


def test_each_reward_is_clipped_before_the_sum():
    found = first_target([7, 7], [7, 7], (5, -0.5, -9), ending="terminated", gamma=0.5, n_step=3, clip_rewards=True)
    assert_allclose(found, [1 - 0.25 - 0.25])


@pytest.mark.parametrize(("values", "bonus"), [([0, 1e4], -0.9), ([1e4, 0], 0), ([0, 0.03], 0.027 * np.log(0.268941))])
def test_munchausens_bonus_lies_between_its_scaled_clip_and_zero_and_is_paid_at_a_termination(values, bonus):
    assert_allclose(first_target([0, 0], values, ending="terminated", munchausen=True), [bonus], atol=1e-6)


@pytest.mark.parametrize("head", ["table", "categorical"])
def test_dueling_with_munchausen_survives_a_lone_legal_action_and_an_empty_final_mask(head):
    settings = {"head": head, "quantiles": 5, "hidden": (6,), "dueling": True, "munchausen": True}
    learner = agent_for(vector_task(4, 3, masked=True), DESCENT, **settings).learners["active"]
    params, batch = shaken(learner.architecture.init(0), 1), random_batch(4, 3, size=2)
    batch = batch._replace(
        action=np.int32([0, 0]),
        discount=np.float32([0.9, 0]),
        mask=np.array([[1, 0, 0], [1, 0, 0]], bool),
        next_mask=np.array([[1, 0, 0], [0, 0, 0]], bool),
    )

    @jax.jit
    def update(target):
        state = learner_state(learner, params, target)
        context = learner.context(state, batch, CLOCK)
        following = context.target_next.means()
        return learner.target(context).mean(), following, learner.update(state, batch, CLOCK)

    target, following, (state, result) = jax.device_get(update(params))
    assert all(np.isfinite(array).all() for array in (result.priorities, *state.params.values()))
    assert_allclose(target, batch.reward + batch.discount * following[:, 0], atol=1e-5)  # No bonus and no entropy.

    # The value stream makes up for the mean advantage, so only the illegal last action's outputs move.
    shift, advantage, value = 3 * np.arange(5), *(f"head.readout.{s}.output.bias" for s in ("advantage", "value"))
    moved = params | {advantage: params[advantage] + np.pad(shift, (10, 0)), value: params[value] + shift / 3}
    moved_target, moved_following, _ = jax.device_get(update(moved))
    assert (moved_following[:, 2] > following[:, 2] + 1).all()
    assert_allclose(moved_target, target, atol=1e-4)
