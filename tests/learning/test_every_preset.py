"""One contract for every preset: it trains, saves, loads, acts, repeats itself and resumes."""

import json

import jax
import numpy as np
import pytest
from learning.tiny_runs import checkpoint_arrays, differing, train, without_timings
from learning.tiny_worlds import Wander

import fractile
from fractile.config.presets.agents import FOR_DISCRETE_ACTIONS

STEPS, PAUSE = 256, 128
LEVELS = [0, 0.1, 0.35, 0.5, 0.9, 1]
# The ring wraps before the pause, which falls between two target copies and in the middle of every schedule.
SHARED = {"steps": STEPS, "log_period_steps": PAUSE, "replay_capacity": 100, "seed": 7}
SHARED |= {"learning_rate_decay": 0.5, "learning_rate_decay_steps": STEPS, "importance_steps": STEPS}
# Between them, these put every kind of state into a checkpoint. btr has priorities and spectral normalisation.
EXTRA = {
    "dqn": {"normalize_observations": True, "normalize_rewards": True, "eval_episodes": 2, "eval_period_steps": PAUSE},
    "c51": {"adaptive_grid": True},
    "iqn": {"stratified_levels": True, "neutral_embedding": True},
    "ids": {"ensemble_prior": 1, "ensemble_confidence": 2},
    "fqf": {"fraction_entropy": 0.125},
    "ksme-iqn": {"representation_weight": 0.25},
    "btr": {"filters": [2], "impala_pool": 2},
    "tandem": {"passive_own_share": 0.25, "passive_prioritized": True},
}
LOSSES = {
    "dqn": {"td": 1},
    "c51": {"cross_entropy": 1},
    "fqf": {"quantile": 1, "fraction": 1, "fraction_entropy": -0.125},
    "ksme-iqn": {"quantile": 0.75, "metric": 0.25},
    "ksme-m-iqn": {"quantile": 0.5, "metric": 0.5},
    "ids": {"quantile": 1, "ensemble": 1},
    "tandem": {"td": 1},
}


class Trained:
    def __init__(self, preset, folder):
        self.preset, self.env = preset, Wander(pictures=preset == "btr")
        self.run = self.train(folder)
        self.policy = fractile.load(folder)

    def train(self, folder, **changes):
        return train(self.env, self.preset, out=folder, **SHARED | EXTRA.get(self.preset, {}) | changes)


@pytest.fixture(scope="module", params=FOR_DISCRETE_ACTIONS)
def trained(request, tmp_path_factory):
    return Trained(request.param, tmp_path_factory.mktemp(request.param))


def logged(folder):
    return without_timings(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))


def test_the_loaded_policy_is_the_trained_one(trained):
    assert not differing(trained.policy._record.params, trained.run.policy._record.params)
    assert trained.policy._record.learner_settings == trained.run.policy._record.learner_settings


def test_it_acts_on_its_values(trained):
    values = trained.policy.q_values(trained.env.views)
    assert values.shape == (4, 3) and np.isfinite(values).all()
    np.testing.assert_array_equal(trained.policy.act(trained.env.views), values.argmax(axis=1))


def test_it_gives_ordered_quantiles_and_a_variance_that_fits_them(trained):
    quantiles = trained.policy.quantiles(trained.env.views, LEVELS)
    variance = trained.policy.variance(trained.env.views)
    assert quantiles.shape == (4, 3, len(LEVELS)) and variance.shape == (4, 3)
    assert (np.diff(quantiles) >= 0).all()
    assert (variance <= np.ptp(quantiles, axis=-1) ** 2 / 4 + 1e-6).all()  # Popoviciu's inequality.
    assert ((variance > 0) == (trained.run.settings["head"] != "scalar")).all()


def test_each_loss_is_logged_apart_and_they_add_up_to_the_total(trained):
    row, weights = trained.run.metrics[-1], LOSSES.get(trained.preset, {"quantile": 1})
    assert {name for name in row if name.startswith("loss/")} == {f"loss/{name}" for name in (*weights, "total")}
    total = sum(weight * row[f"loss/{name}"] for name, weight in weights.items())
    if trained.run.settings["prioritized"]:  # Only the total has the importance weights, which are at most 1.
        assert 0 < row["loss/total"] < total
    else:
        assert row["loss/total"] == pytest.approx(total, abs=1e-5)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Runs repeat bit for bit only on a CPU.")
def test_the_same_seed_stopped_and_resumed_equals_the_uninterrupted_run(trained, tmp_path):
    whole = checkpoint_arrays(trained.run.folder)
    assert trained.train(tmp_path, callback=lambda row, policy: True).steps == PAUSE
    assert differing(checkpoint_arrays(tmp_path)["policy-active"], whole["policy-active"])

    assert trained.train(tmp_path).steps == STEPS
    resumed = checkpoint_arrays(tmp_path)
    assert resumed.keys() == whole.keys() >= {"counters", "episodes", "learner-active", "replay-active-0"}
    assert {file: names for file in whole if (names := differing(resumed[file], whole[file]))} == {}
    assert logged(tmp_path) == logged(trained.run.folder)
    assert [row["step"] for row in logged(tmp_path)] == [PAUSE, STEPS]


def test_another_seed_gives_another_run(tmp_path):
    runs = [train(Wander(), "qrdqn", out=tmp_path / str(seed), **SHARED | {"seed": seed}) for seed in (7, 8)]
    ours, theirs = (checkpoint_arrays(run.folder) for run in runs)
    assert differing(ours["policy-active"], theirs["policy-active"]) == ours["policy-active"].keys()
    assert {"action", "reward"} <= differing(ours["replay-active-0"], theirs["replay-active-0"])
