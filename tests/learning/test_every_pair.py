"""Every pair of parts trains together, or is refused. A covering set stands in for the full product."""

from functools import partial
from itertools import combinations

import jax
import numpy as np
import pytest
from learning.tiny_runs import differing, settings_for, trainer_for
from learning.tiny_worlds import Wander

from fractile import FractileError
from fractile.agents.probe import probe
from fractile.config.building.agents import build_agent
from fractile.config.settings.fields import default_of
from fractile.config.settings.flat import FIELDS, Settings
from fractile.spaces.task import Task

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
    "memory": {"memory": "gru", "memory_size": 4, "sequence_length": 4, "burn_in": 1},
    "episode_risk": {"episode_risk": "cvar:0.5"},
    "critics": {"critics": 2},
    "mixed": {"critics": 2},  # A choice and a float, which are the environment's doing.
}
REFUSED = [{"munchausen", "double"}, {"scalar", "risk"}, {"ids", "risk"}, {"ids", "munchausen"}]
REFUSED += [{"episode_risk", other} for other in ("risk", "ids", "scalar", "munchausen")]
REFUSED += [{kind, other} for kind in ("critics", "mixed") for other in ("dueling", "ids")]
REFUSED += [{"mixed", "cql"}, {"mixed", "munchausen"}]
COVERING_SET = [
    "scalar double ksme ids prioritized masks dueling noisy layer_norm impala n_step cql passive memory",
    "scalar mico mixed",
    "scalar munchausen critics",
    "categorical munchausen mico risk prioritized masks noisy layer_norm impala n_step cql passive memory critics",
    "categorical double mico episode_risk mixed",
    "categorical ksme ids dueling",
    "table double ksme prioritized masks noisy layer_norm impala n_step cql passive memory episode_risk critics",
    "table munchausen mico risk dueling",
    "table ids",
    "table mixed",
    "implicit double ksme risk prioritized masks noisy layer_norm impala n_step passive memory mixed",
    "implicit munchausen ksme cql critics",
    "implicit mico dueling episode_risk",
    "implicit ids",
    "proposed double mico ids prioritized masks dueling noisy layer_norm impala n_step cql passive memory",
    "proposed munchausen ksme risk critics",
    "proposed episode_risk mixed",
]
LOSS_OF = {"ksme": "loss/metric", "mico": "loss/metric", "ids": "loss/ensemble", "cql": "loss/cql"}
LOSS_OF |= {"proposed": "loss/fraction", "passive": "passive/loss/td"}


def settings_of(parts):
    settings = {name: value for part in parts for name, value in PARTS[part].items()}
    return settings | ({"passive_critics": 2} if {"mixed", "passive"} <= set(parts) else {})


def is_refused(parts):
    try:
        env = Wander(mixed="mixed" in parts)
        task = Task.of(env.observation_space, env.action_space)
        build_agent(Settings.from_flat(settings_for("qrdqn", **settings_of(parts))), task, {})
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
@pytest.mark.long
def test_the_parts_train_together(names):
    parts = names.split()
    env = Wander(masked="masks" in parts, pictures="impala" in parts, mixed="mixed" in parts)
    with trainer_for(env, "qrdqn", **settings_of(parts)) as trainer:
        loop, learners = trainer.loop, trainer.settings.learners
        untrained = {name: trainer.policy(name)._record.params for name in learners}
        loop.advance(192)
    loop.state.fault.check(loop.agent.task)  # An illegal action, or a gradient that is not finite.
    assert trainer.settings.flat().items() >= settings_of(parts).items()
    for name in learners:
        trained = trainer.policy(name)._record.params
        assert all(np.isfinite(np.asarray(array)).all() for array in trained.values())
        still = trained.keys() - differing(untrained[name], trained)
        assert not {array for array in still if not array.startswith("stock.")}, "no gradient reaches some arrays"
    logged = jax.eval_shape(partial(probe, loop.agent), loop.state)  # Compiling it would take as long again.
    assert {LOSS_OF[part] for part in parts if part in LOSS_OF} <= logged.keys()
