"""Every pair of parts trains together, or is refused. A covering set stands in for the full product."""

from functools import partial
from itertools import combinations

import jax
import numpy as np
import pytest
from learning.tiny_runs import differing, settings_for, trainer_for
from learning.tiny_worlds import Wander
from tiny_agents import vector_task

from fractile import FractileError
from fractile.agents.probe import probe
from fractile.building.agents import build_agent
from fractile.settings.fields import default_of
from fractile.settings.flat import FIELDS, Settings

HEADS = FIELDS["head"].metadata["rule"].choices
PARTS = {head: {"head": head} for head in HEADS} | {
    "munchausen": {"munchausen": True},
    "double": {"double": True},
    "ksme": {"representation": "ksme"},
    "mico": {"representation": "mico"},
    "risk": {"risk": "cvar:0.5"},
    "ids": {"exploration": "information"},
    "prioritized": {"prioritized": True},
    "masks": {},  # The environment's doing.
    "dueling": {"dueling": True},
    "noisy": {"noisy": True},
    "layer_norm": {"layer_norm": True},
    "impala": {"torso": "impala", "filters": (2,), "spectral_norm": True},
    "n_step": {"n_step": 3},
    "cql": {"cql": 0.5},
    "passive": {"passive_agent": "dqn", "passive_torso": "mlp", "passive_representation": "none"},
}
REFUSED = [{"munchausen", "double"}, {"scalar", "risk"}, {"ids", "risk"}, {"ids", "munchausen"}]
# No smaller set exists: each head needs a run with munchausen and one with ids, and neither can pair risk with double.
COVERING_SET = [
    "scalar munchausen ksme prioritized noisy layer_norm impala",
    "scalar double mico ids masks dueling n_step cql passive",
    "categorical munchausen mico risk prioritized masks layer_norm impala n_step",
    "categorical double ksme ids dueling noisy cql passive",
    "table munchausen ksme risk masks noisy n_step cql",
    "table double mico ids prioritized dueling layer_norm",
    "table double risk impala passive",
    "implicit munchausen mico risk masks dueling noisy impala",
    "implicit double ksme ids prioritized layer_norm n_step cql passive",
    "proposed munchausen ksme risk masks noisy layer_norm n_step passive",
    "proposed double mico ids prioritized dueling impala cql",
]
LOSS_OF = {"ksme": "loss/metric", "mico": "loss/metric", "ids": "loss/ensemble", "cql": "loss/cql"}
LOSS_OF |= {"proposed": "loss/fraction", "passive": "passive/loss/td"}


def settings_of(parts):
    return {name: value for part in parts for name, value in PARTS[part].items()}


def is_refused(parts):
    try:
        build_agent(Settings.from_flat(settings_for("qrdqn", **settings_of(parts))), vector_task(2, 2), {})
    except FractileError:
        return True
    return False


def test_the_set_covers_every_pair_that_is_allowed():
    # Two values of one setting are alternatives, not a pair.
    pairs = [{one, other} for one, other in combinations(PARTS, 2) if not PARTS[one].keys() & PARTS[other].keys()]
    assert {frozenset(pair) for pair in pairs if is_refused(pair)} == set(map(frozenset, REFUSED))
    runs = [set(run.split()) for run in COVERING_SET]
    assert [pair for pair in pairs if pair not in REFUSED and not any(pair <= run for run in runs)] == []


@pytest.mark.parametrize("setting", ["head", "representation", "exploration"])
def test_every_choice_is_among_the_parts(setting):
    used = {part[setting] for part in PARTS.values() if setting in part} | {default_of(FIELDS[setting])}
    assert used == set(FIELDS[setting].metadata["rule"].choices)


@pytest.mark.parametrize("names", COVERING_SET)
def test_the_parts_train_together(names):
    parts = names.split()
    env = Wander(masked="masks" in parts, pictures="impala" in parts)
    with trainer_for(env, "qrdqn", **settings_of(parts)) as trainer:
        loop, learners = trainer.loop, trainer.settings.learners
        untrained = {name: trainer.policy(name)._record.params for name in learners}
        loop.advance(192)
    loop.state.fault.check(loop.agent.task)  # An illegal action, or a gradient that is not finite.
    assert trainer.settings.flat().items() >= settings_of(parts).items()
    for name in learners:
        trained = trainer.policy(name)._record.params
        assert all(np.isfinite(np.asarray(array)).all() for array in trained.values())
        assert differing(untrained[name], trained) == trained.keys(), "no gradient reaches some arrays"
    logged = jax.eval_shape(partial(probe, loop.agent), loop.state)  # Compiling it would take as long again.
    assert {LOSS_OF[part] for part in parts if part in LOSS_OF} <= logged.keys()
