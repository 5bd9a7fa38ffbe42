import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_agents import STREAM, agent_for, episode, observed, tabular_task, with_table


@pytest.mark.parametrize("exponent", [0.6, 0])
def test_an_update_sets_priorities_from_the_td_loss_alone_and_weights_anneal(exponent):
    """With an exponent of 0, that is uniform sampling with weights of 1."""
    priorities = {"prioritized": True, "priority_exponent": exponent, "replay_capacity": 8, "batch_size": 8_000}
    annealing = {"importance_start": 0.2, "importance_end": 1, "importance_steps": 20, "steps_per_update": 5}
    fixed = {"head": "scalar", "hidden": (), "learning_rate": 0, "cql": 3}
    agent = agent_for(tabular_task(5, 2), **priorities, **annealing, **fixed)

    def sampled(params, vector_steps):
        state = observed(agent, agent.init(0, params), vector_steps, [0] * 5)
        state = jax.lax.fori_loop(0, 2, lambda _, state: agent.update(state), state)
        return agent.sample("active", state, STREAM)[0]

    vector_steps = episode(range(5), [-2, 2, 0.5, 6], "terminated")
    batch = jax.device_get(jax.jit(sampled)({"active": with_table({}, np.zeros((5, 2)))}, vector_steps))
    chances, states = np.array([1.5, 1.5, 0.125, 5.5]) ** exponent, batch.obs[0][:, 0]
    assert_allclose(np.bincount(states) / len(states), chances / chances.sum(), atol=0.015)
    assert_allclose(batch.weight, (chances[states] / chances.min()) ** -0.6, rtol=1e-5)
