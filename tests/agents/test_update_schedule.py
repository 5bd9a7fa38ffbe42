import jax
import numpy as np
import pytest
from tiny_agents import COUNTING, agent_for, tabular_task, with_table


@pytest.mark.parametrize(
    ("envs", "steps_per_update", "period", "updates", "copies"),
    [(1, 10, 501, 1_002, 20), (7, 10, 501, 1_002, 20), (3, 0.75, 1_000, 13_360, 10)],
)
def test_updates_and_target_copies_keep_their_periods_though_neither_divides_the_other(
    envs, steps_per_update, period, updates, copies
):
    pace = {"envs": envs, "steps_per_update": steps_per_update, "target_period_steps": period, "warmup_steps": 105}
    sizes = {"head": "scalar", "hidden": (), "batch_size": 1, "replay_capacity": 32}
    agent = agent_for(tabular_task(1, 1), COUNTING, **pace, **sizes)

    def step(state, _):
        state = agent.catch_up(state._replace(steps=state.steps + envs))
        learner, bias = state.learners["active"], "head.readout.advantage.output.bias"
        return state, (state.steps, learner.params[bias][0], learner.target[bias][0])

    run = jax.jit(lambda params: jax.lax.scan(step, agent.init(0, params), length=-(-10_125 // envs))[1])
    steps, made, copied = jax.device_get(run({"active": with_table({}, [[0]])}))
    assert not made[steps <= 105].any()
    assert made[-1] == updates
    # Each copy follows the first update at or after a multiple of the period.
    assert np.unique(copied).tolist() == np.ceil(np.arange(copies + 1) * period / steps_per_update).tolist()
