"""Tandem's eight losses, on four tables that each prefer another next action."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny_agents import DESCENT, agent_for, episode, observed, tabular_task, with_table

from fractile.timestep import UNKNOWN_ACTION

LEARNERS = ("active", "passive")
NOW = {"active": [0.1, 0.3, 0, 0.2, 0.5], "passive": [-0.2, 0.4, 0.1, 0, 0.5]}
NEXT_ONLINE = {"active": [0.9, 0.1, 0.2, 0.3, 0], "passive": [0, 0.95, 0.3, 0.2, 0.1]}
NEXT_TARGET = {"active": [0.1, 0.2, 0.8, 0.3, 0.4], "passive": [0.5, 0.6, 0.15, 0.9, 0.7]}
SPREAD = np.array([-0.05, 0.05])  # Of the two quantiles around each value, for the qr loss.


@cache
def compiled_update(active_loss, passive_loss):
    settings = {"hidden": (), "quantiles": 2, "kappa": 1, "gamma": 0.5, "batch_size": 2, "replay_capacity": 8}
    for prefix, loss in (("", active_loss), ("passive_", passive_loss)):
        own = {"loss": loss, "double": loss.startswith("double"), "head": "table" if loss == "qr" else "scalar"}
        settings |= {prefix + name: value for name, value in own.items()}
    agent = agent_for(tabular_task(2, 5), DESCENT, passive_agent="dqn", **settings)

    def tables(name, *rows):
        spread = SPREAD if (active_loss if name == "active" else passive_loss) == "qr" else 0
        return with_table({}, np.array(rows)[:, :, None] + spread)

    def update(vector_steps, actions):
        state = agent.init(0, {name: tables(name, NOW[name], NEXT_ONLINE[name]) for name in LEARNERS})
        learners = {
            name: learner._replace(target=tables(name, [9] * 5, NEXT_TARGET[name]))
            for name, learner in state.learners.items()
        }
        after = agent.update(observed(agent, state._replace(learners=learners), vector_steps, actions))
        weight = "head.readout.advantage.output.weight"
        return {name: after.learners[name].params[weight] - learners[name].params[weight] for name in LEARNERS}

    return jax.jit(update)


def steps(loss, passive_loss=None, reward=0.25, next_action=4, ending="truncated", finished=True):
    """How each learner's values of state 0 move. The replay holds one transition, by action 0 to state 1."""
    vector_steps = episode([0, 1], [reward], ending)
    if not finished:
        vector_steps = vector_steps._replace(
            ended=vector_steps.ended & False, restarted=~vector_steps.stepped, obs=vector_steps.next_obs
        )
    moved = jax.device_get(compiled_update(loss, passive_loss or loss)(vector_steps, np.int32([0, next_action])))
    for table in moved.values():
        assert not table[1].any(), "A gradient reached the next state's values."
    return [moved[name][0] for name in LEARNERS]


@pytest.mark.parametrize(
    ("loss", "next_values"),
    [
        ("double_q", (0.1, 0.6)),
        ("double_q_v", (0.5, 0.2)),
        ("double_q_p", (0.2, 0.5)),
        ("double_q_pv", (0.6, 0.1)),
        ("sarsa", (0.4, 0.7)),
    ],
)
def test_a_clipped_loss_moves_each_learner_by_its_own_error_and_by_at_most_one(loss, next_values):
    for name, next_value, step in zip(LEARNERS, next_values, steps(loss)):
        assert_allclose(step, [0.25 + 0.5 * next_value - NOW[name][0], 0, 0, 0, 0], atol=1e-6)
    assert_allclose(steps(loss, reward=5), [[1, 0, 0, 0, 0]] * 2, atol=1e-6)


def test_mc_return_fits_the_return_by_squared_error_and_adds_nothing_after_a_truncation():
    assert_allclose(steps("mc_return", reward=5), [[4.9, 0, 0, 0, 0], [5.2, 0, 0, 0, 0]], atol=1e-6)


def test_mc_return_waits_for_the_episodes_end():
    assert_array_equal(steps("mc_return", finished=False), np.zeros((2, 5)))


def test_sarsa_skips_a_truncated_step_with_no_next_action_and_needs_none_at_a_termination():
    assert_array_equal(steps("sarsa", next_action=UNKNOWN_ACTION), np.zeros((2, 5)))
    found = steps("sarsa", next_action=UNKNOWN_ACTION, ending="terminated")
    assert_allclose(found, [[0.15, 0, 0, 0, 0], [0.45, 0, 0, 0, 0]], atol=1e-6)


def test_q_regression_moves_every_action_towards_the_other_online_network_as_it_was():
    gap = np.subtract(NOW["passive"], NOW["active"])
    assert_allclose(steps("q_regression"), [gap / 5, -gap / 5], atol=1e-6)


def test_qr_selects_and_evaluates_with_the_learners_own_target_network():
    for name, next_value, step in zip(LEARNERS, (0.8, 0.9), steps("qr")):
        errors = 0.25 + 0.5 * next_value - (NOW[name][0] + SPREAD)  # Every pair's error lies between 0 and kappa.
        assert_allclose(step, [*([0.25, 0.75] * errors), *[0] * 8], atol=1e-6)


def test_a_scalar_passive_learner_reads_the_mean_of_a_quantile_teacher_and_leaves_it_alone():
    active, passive = steps("qr", "double_q_pv")
    assert_allclose(passive, [0.25 + 0.5 * 0.1 + 0.2, 0, 0, 0, 0], atol=1e-6)
    assert_array_equal(active, steps("qr")[0])
