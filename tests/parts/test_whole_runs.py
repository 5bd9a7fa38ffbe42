"""One agent with every kind of own part, through resuming, a tandem, evaluation, the report and the export."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from fixtures.make_runs import Lamp
from hardy import TINY, Counter, assert_same_arrays, log_without_timings, stored_arrays
from parts.test_own_parts import Newest, double_q

import fractile
from fractile.cli.main import main
from fractile.errors import FractileWarning
from fractile.parts import Loss


class PredictReward(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, features, actions, key):
        self.layer = eqx.nn.Linear(features, "scalar", key=key)

    def __call__(self, context):
        features = jax.lax.stop_gradient(context.online.features)  # So only its own weights can lower this loss.
        return {"reward": Loss((jax.vmap(self.layer)(features) - context.batch.reward) ** 2)}


class Boltzmann:
    def __init__(self, temperature):
        self.temperature = temperature

    def __call__(self, forward, key, elapsed_steps):
        return jax.random.categorical(key, forward.legal_scores() / self.temperature)

    def metrics(self, elapsed_steps):
        return {"temperature": self.temperature}


def worst_tenth(tau):
    return 0.1 * tau


def agent_at(temperature):
    def polyak(online, target, updates):
        return optax.incremental_update(online, target, 0.1)

    parts = {"target": double_q, "risk": worst_tenth, "sampler": Newest(), "target_update": polyak}
    return fractile.Agent(**parts, exploration=Boltzmann(temperature), loss_terms=[PredictReward])


AGENT = agent_at(0.5)
SETTINGS = {name: value for name, value in TINY.items() if name != "agent"} | {"progress": False, "kappa": 0}
SETTINGS |= {"passive_agent": "c51", "passive_head": "categorical", "learning_rate": 0.03, "hidden": (8, 8)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fractile.train("CartPole-v1", AGENT, out=tmp_path_factory.mktemp("runs") / "own", **SETTINGS)


def test_each_learners_term_learns_and_the_exploration_is_logged(run):
    first, last = next(row for row in run.metrics if row["updates"]), run.metrics[-1]
    for name in ("loss/reward", "passive/loss/reward"):
        assert last[name] < first[name] / 3
    assert last["temperature"] == 0.5 and "epsilon" not in last


def test_a_resumed_run_equals_one_that_never_stopped(run, tmp_path):
    fractile.train("CartPole-v1", AGENT, out=tmp_path, callback=lambda row, _: row["step"] == 100, **SETTINGS)
    with pytest.raises(fractile.FractileError, match="trained with exploration = Boltzmann"):
        fractile.train(out=tmp_path)
    fractile.train(agent=AGENT, out=tmp_path)
    assert_same_arrays(run.folder, tmp_path)
    assert log_without_timings(run.folder) == log_without_timings(tmp_path)
    assert {("learner-passive", "terms.0.layer.weight"), ("sampler-active", "state.losses")} <= stored_arrays(
        tmp_path
    ).keys()
    with pytest.warns(FractileWarning, match=r"Boltzmann\(temperature=0.5\), and it is now Boltzmann\(temperature=2\)"):
        fractile.train(agent=agent_at(2), out=tmp_path)


def test_a_loaded_policy_needs_its_risk_measure_and_no_other_part(run):
    with pytest.raises(fractile.FractileError, match="risk = worst_tenth"):
        fractile.load(run.folder, learner="passive")
    policy = fractile.load(run.folder, agent=fractile.Agent(risk=worst_tenth))
    obs = np.random.default_rng(0).normal(size=(300, 4))
    assert (
        policy.act(obs).tolist() == policy.act(obs, risk="cvar:0.1").tolist() != policy.act(obs, risk="mean").tolist()
    )
    assert fractile.evaluate(policy, episodes=3).mean == fractile.evaluate(run.policy, episodes=3, risk="cvar:0.1").mean


def test_the_report_and_the_export_name_the_parts(run, tmp_path, monkeypatch, capsys):
    onnx = pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    given = [str(run.folder), "--agent", "parts.test_whole_runs:AGENT"]
    assert main(["report", *given, "--learner", "active"]) == main(["export", *given]) == 0
    assert "left out" not in capsys.readouterr().err
    page = (tmp_path / "report.html").read_text()
    assert "by the risk measure worst_tenth" in page and "Boltzmann(temperature=0.5)" in page
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("policy.onnx").metadata_props}
    assert metadata["risk"] == metadata["own_parts"]["risk"] == "worst_tenth"


@pytest.mark.parametrize(("env", "action"), [(Lamp(), 2), (Counter(masked=True), 0)], ids=["outside", "illegal"])
def test_an_action_that_may_not_be_played_stops_the_run(env, action):
    agent = fractile.Agent(exploration=lambda forward, key, _: jnp.full(len(forward.features), action))
    with pytest.raises(fractile.FractileError, match=r"Your exploration or selector chose an action .* at step 2\d"):
        fractile.train(env, agent, **{name: SETTINGS[name] for name in SETTINGS if "passive" not in name})


def test_a_wrong_part_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(fractile.FractileError, match="A target must return Atoms"):
        fractile.train("CartPole-v1", fractile.Agent(target=lambda context: 0), out=tmp_path / "run", **SETTINGS)
    assert not (tmp_path / "run").exists()
