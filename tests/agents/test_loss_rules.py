"""What sets a priority, and which loss an ensemble learns by."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from from_papers import huber
from numpy.testing import assert_allclose, assert_array_equal
from numpy_learner import NumpyNetwork, pick, shaken
from tiny_agents import CLOCK, agent_for, learner_state, random_batch, vector_task

from fractile import Agent
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileWarning
from fractile.parts import Loss

BATCH = random_batch(3, 2)
ENSEMBLE = {"exploration": "information", "ensemble": 3, "hidden": (5,), "quantiles": 2}


def losses_of(term=None, batch=BATCH, **settings):
    parts = Agent(loss_terms=[term] if term else [])
    learner = agent_for(vector_task(3, 2), parts, **{"hidden": (5,), "quantiles": 2} | settings).learners["active"]
    params, target = (shaken(learner.architecture.init(0), seed) for seed in (1, 2))
    state = learner_state(learner, params, target)
    return jax.device_get(
        jax.jit(lambda state: learner.losses(state, learner.context(state, batch, CLOCK)))(state)
    ), state


def test_a_td_loss_of_weight_zero_is_only_logged():
    plain, watched = losses_of()[0], losses_of(lambda _: {"own": Loss(jnp.arange(6.0), weight=0, td=True)})[0]
    assert_array_equal(watched.priorities, plain.priorities)
    assert (watched.total, watched.means["own"]) == (plain.total, 2.5)


@pytest.mark.parametrize("shape", [(6,), (6, 1), (1, 6)])
def test_a_td_loss_meets_each_transitions_own_weight_whatever_its_further_axes(shape):
    plain, found = losses_of()[0], losses_of(lambda _: {"own": Loss(jnp.arange(6.0).reshape(shape), td=True)})[0]
    assert_allclose(found.priorities, plain.priorities + np.arange(6), rtol=1e-6)
    assert_allclose(found.total, plain.total + np.mean(BATCH.weight * np.arange(6)), rtol=1e-6)


def test_a_td_loss_that_is_reduced_already_is_warned_of():
    with pytest.warns(FractileWarning, match="Leave it unreduced"):
        found = losses_of(lambda _: {"own": Loss(jnp.float32(2), td=True)})[0]
    assert found.means["own"] == 2


def test_transitions_with_no_target_get_the_mean_priority_of_the_others():
    finished = np.arange(6) < 4
    priorities = losses_of(batch=BATCH._replace(finished=finished), loss="mc_return")[0].priorities
    assert_allclose(priorities[~finished], priorities[finished].mean(), rtol=1e-6)
    assert_array_equal(losses_of(batch=BATCH._replace(finished=finished & False), loss="mc_return")[0].priorities, 1)


@pytest.mark.parametrize("loss", ["sarsa", "mc_return"])
def test_an_ensemble_learns_by_the_chosen_loss(loss):
    found, state = losses_of(loss=loss, **ENSEMBLE)
    online, target = (NumpyNetwork(LearnerSettings(**ENSEMBLE), params) for params in (state.params, state.target))
    expected = 0
    for now, following in zip(online.members(BATCH.obs[0][:, 0]), target.members(BATCH.next_obs[0][:, 0])):
        if loss == "sarsa":
            expected += huber(
                BATCH.reward + BATCH.discount * pick(following, BATCH.next_action) - pick(now, BATCH.action)
            )
        else:
            expected += (BATCH.full_return - pick(now, BATCH.action)) ** 2 / 2
    assert_allclose(found.means["ensemble"], expected.mean(), rtol=1e-5)
