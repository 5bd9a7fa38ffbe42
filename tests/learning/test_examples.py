"""The examples run and do what they say, and so do a user's own head and optimiser."""

import importlib
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from learning.tiny_runs import PLAIN, RANDOM_PLAY, differing, settings_for, train
from learning.tiny_worlds import Corridor
from scipy.stats import norm

import fractile
from fractile.parts import Atoms, Head, Loss

EXAMPLES = Path(__file__).parents[2] / "examples"
POLE = np.random.default_rng(0).uniform(-0.05, 0.05, (32, 4)).astype(np.float32)

pytestmark = pytest.mark.long


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.mark.parametrize("name", ["own_loss_term.py", "own_torso.py"])
def test_an_extension_is_short_and_uses_only_public_names(name):
    lines = (EXAMPLES / name).read_text().splitlines()
    assert len(lines) < 50
    imported = {line.split()[1] for line in lines if line.startswith(("import ", "from "))}
    assert {module for module in imported if module.startswith("fractile")} <= {"fractile", "fractile.parts"}


def test_the_loss_term_uncrosses_the_quantiles(example, tmp_path, capsys):
    module = example("own_loss_term")
    settings = settings_for(module.agent, quantiles=16, steps=1_024, progress=False)
    penalized = module.main(out=tmp_path, **settings)
    assert "crossing" in capsys.readouterr().out
    only_logged = fractile.Agent("qrdqn", loss_terms=[module.Crossing(weight=0)])
    plain = fractile.train("CartPole-v1", only_logged, **settings)
    assert penalized.metrics[-1]["loss/crossing"] < plain.metrics[-1]["loss/crossing"] / 2

    # A policy needs no loss term, but more training does.
    assert not differing(fractile.load(tmp_path)._record.params, penalized.policy._record.params)
    with pytest.raises(fractile.FractileError, match="Crossing"):
        fractile.train("CartPole-v1", "qrdqn", out=tmp_path, steps=2_048)


def test_the_torso_trains_and_loads_only_with_its_agent(example, tmp_path, capsys):
    module, policies = example("own_torso"), []
    settings = settings_for(module.agent, log_period_steps=64, progress=False)
    run = module.main(out=tmp_path, callback=lambda row, policy: policies.append(policy), **settings)
    assert "Mean return" in capsys.readouterr().out
    torso = {name for name in run.policy._record.params if name.startswith("torso.")}
    assert torso and torso <= differing(policies[0]._record.params, run.policy._record.params)

    for agent in (module.agent, "own_torso:agent"):
        assert not differing(fractile.load(tmp_path, agent=agent)._record.params, run.policy._record.params)
    assert fractile.load(tmp_path, agent=module.agent).features(POLE).shape == (32, module.WIDTH)
    with pytest.raises(fractile.FractileError, match=r"torso = ResidualTorso.*agent="):
        fractile.load(tmp_path)


@pytest.mark.usefixtures("optimized_loops")
def test_on_the_risky_grid_the_mean_takes_the_ice_and_cvar_goes_round(example, tmp_path):
    grid = example("risky_grid")
    bold, careful = grid.main(tmp_path / "grid.png", **PLAIN | grid.SETTINGS, progress=False)
    assert bold.path == [(2, column) for column in range(6)]
    assert not any(grid.MAP[row][column] == "~" for row, column in careful.path)
    assert careful.mean == careful.worst_tenth == -9
    assert bold.mean == pytest.approx(-5 - 4 * grid.CHANCE * grid.FALL, abs=0.3)
    assert bold.worst_tenth < -15
    assert (tmp_path / "grid.png").read_bytes().startswith(b"\x89PNG")


class NormalHead(Head):
    """A normal distribution for each action, fitted by maximum likelihood."""

    layer: eqx.nn.Linear

    def __init__(self, features, actions, key):
        self.layer = eqx.nn.Linear(features, 2 * actions, key=key)

    def atoms(self, features, levels):
        mean, log_std = jnp.split(jax.vmap(self.layer)(features)[:, :, None], 2, axis=1)
        return Atoms.equal(mean + jnp.exp(log_std) * norm.ppf((np.arange(32) + 0.5) / 32).reshape(1, 1, -1))

    def losses(self, features, levels, action, target):
        own = self.atoms(features, levels).of(action)
        squares = target.variance() + (target.mean() - own.mean()) ** 2
        return {"likelihood": Loss(jnp.log(own.variance()) + squares / own.variance(), td=True)}


def test_a_users_head_learns_with_a_users_optimiser_and_works_with_risk(tmp_path):
    env = Corridor(2, lambda place, action, luck: (luck - 0.5) * (1 + 3 * action) + action / 2)
    optimizer = optax.adamw(optax.linear_schedule(1e-2, 0, 1_000))
    agent = fractile.Agent(head=NormalHead, optimizer=optimizer)
    # The built-in optimiser, at this rate, would learn nothing.
    run = train(env, agent, out=tmp_path, steps=4_000, learning_rate=0, gamma=0.5, batch_size=64, **RANDOM_PLAY)
    assert "loss/likelihood" in run.metrics[-1]

    policy = fractile.load(tmp_path, agent=agent)
    np.testing.assert_allclose(policy.q_values([0, 1]), [[0.25, 0.75], [0, 0.5]], atol=0.15)
    last = np.array([1, 16]) / 12
    np.testing.assert_allclose(policy.variance([0, 1]), [last + last[1] / 4, last], rtol=0.2)
    assert (policy.act(1), policy.act(1, risk="cvar:0.25")) == (1, 0)
    with pytest.raises(fractile.FractileError, match="head = NormalHead"):
        fractile.load(tmp_path)


def test_the_stall_is_played_at_two_levels(example, tmp_path, capsys):
    settings = {name: value for name, value in PLAIN.items() if name != "episode_risk"}
    example("stock_keeping").main(tmp_path / "stall.png", 20, **settings, progress=False)
    assert [line.partition(": mean")[0] for line in capsys.readouterr().out.splitlines()] == ["cvar:1", "cvar:0.05"]
    assert (tmp_path / "stall.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("optimized_loops")
def test_the_desk_hedges_its_worst_days_better_than_delta(example, tmp_path, capsys):
    example("hedging").main(tmp_path / "desk.png", 4_000, steps=800_000, forecast_steps=0, progress=False)
    delta, learned = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert delta == pytest.approx(-2.12, abs=0.1) and learned > delta + 0.15
    assert (tmp_path / "desk.png").read_bytes().startswith(b"\x89PNG")
