import jax
import numpy as np
import pytest
from tiny_agents import agent_for, episode, observed, tabular_task, with_table

from fractile.agents.probe import probe
from fractile.training.metrics import probe_metrics


def test_logged_metrics_have_their_worked_values_in_the_environments_units():
    network = {"head": "table", "quantiles": 2, "hidden": (), "kappa": 0, "normalize_rewards": True}
    rates = {"learning_rate": 0.5, "epsilon_start": 0.3, "warmup_steps": 0}
    agent = agent_for(tabular_task(2, 2), passive_agent="qrdqn", replay_capacity=8, **network, **rates)
    params = agent.initial_params(0)
    for name, table, unit in (("active", [[0, 2], [-1, 5]], 2), ("passive", [[1, 1], [-1, 1]], 10)):
        params[name] = with_table(params[name], [table] * 2) | {"scales.reward.variance": np.float32([unit**2])}

    def measured(params):
        return probe(agent, observed(agent, agent.init(0, params), episode([0, 1], [2], "terminated"), [0, 0]))

    row, histograms = probe_metrics(jax.device_get(jax.jit(measured)(params)), 0)
    expected = {
        "epsilon": 0.3,
        "learning_rate": 0.5,
        "reward_scale": 2,
        "value": 4,
        "loss/quantile": 0.5,  # The target 1 lies 1 above the level 0.25, and 1 below the level 0.75.
        "loss/total": 0.5,
        "variance/action_0": 4,
        "variance/action_1": 36,
        "variance/mean": 20,
        "normalized_variance/action_0": 0.2,
        "normalized_variance/action_1": 1.8,
        "passive/value": 10,
        "passive/loss/quantile": 0.8,
        "tandem/disagreement": 1,
        "tandem/overestimation": 6,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert set(histograms["variance"]) == {4, 36}
