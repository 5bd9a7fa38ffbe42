"""One update of each head and part, against a NumPy learner and its finite differences."""

import dataclasses
import itertools
from functools import cache
from typing import Any, NamedTuple

import from_papers
import jax
import numpy as np
import pytest
from device_forms import form_for
from numpy.testing import assert_allclose, assert_array_equal
from numpy_learner import NumpyLearner, shaken
from tiny_agents import CLOCK, DESCENT, FQF_DESCENT, STREAM, agent_for, learner_state, random_batch, vector_task

from fractile.config.settings.learner import LearnerSettings

INPUTS, ACTIONS, BATCH = 5, 4, 17
SIZES = {"hidden": (9, 8), "quantiles": 7, "cosines": 3, "gamma": 0.9}
SOFT = {"munchausen": True, "munchausen_temperature": 0.2, "munchausen_scale": 0.7, "munchausen_clip": -0.3}
KSME = {"representation": "ksme", "representation_weight": 0.3}
IQN = {"head": "implicit", "target_quantiles": 10, "acting_quantiles": 2}
FALLING = {"kappa_start": 0.7, "kappa_decay_steps": 100}
CASES = {
    "dqn": {"head": "scalar"},
    "double dqn, squared, cql": {"head": "scalar", "double": True, "scalar_loss": "squared", "cql": 2, "masked": True},
    "m-dqn, no target network": {"head": "scalar", "target_period_steps": 0, **SOFT},
    "c51, risk": {"head": "categorical", "value_min": -2, "value_max": 3, "risk": "wang:-0.75", "dueling": True},
    "m-c51": {"head": "categorical", "value_min": -2, "value_max": 3, "masked": True, **SOFT},
    "qrdqn": {"head": "table", "kappa": 0.5},
    "qrdqn, double, risk": {"head": "table", "kappa": 0, "double": True, "risk": "cvar:0.3", "masked": True},
    "m-qrdqn, mixture, mico": {"head": "table", "munchausen_mixture": True, "representation": "mico", **SOFT},
    "qrdqn, mean, falling kappa": {"head": "table", "mean_weight": 0.4, **FALLING},
    "iqn": IQN,
    "iqn, stratified, falling kappa": IQN | FALLING | {"stratified_levels": True},
    "fqf, falling kappa": {"head": "proposed", **FALLING},
    "iqn, shared levels": IQN | {"shared_levels": True, "first_cosine": 0, "double": True, "cql": 1, "dueling": True},
    "ksme-m-iqn, risk": IQN | SOFT | KSME | {"risk": "pow:-2", "masked": True},
    "fqf": {"head": "proposed", "fraction_entropy": 0.3, "masked": True},
    "the authors' fqf": {
        "head": "proposed",
        "fraction_rule": "plain",
        "fraction_weighting": "equal",
        "fraction_proposal": "target",
    },
    "ksme-m-fqf, risk": {"head": "proposed", "fraction_proposal": "current", "risk": "cvar:0.5", **SOFT, **KSME},
    "ids": {"head": "table", "exploration": "information", "ensemble": 3, "layer_norm": True, "masked": True},
}
DRAWS = [
    ("online", "predict"),
    ("online_next", "choose"),
    ("target", "choose"),
    ("target_next", "choose"),
    ("target_next", "target"),
]


class Update(NamedTuple):
    params: dict
    gradients: dict
    logged: dict
    priorities: Any
    draws: dict
    reference: NumpyLearner


def one_update(masked=False, all_legal=False, **settings):
    descent = FQF_DESCENT if settings.get("head") == "proposed" else DESCENT
    learner = agent_for(vector_task(INPUTS, ACTIONS, masked), descent, **SIZES | settings).learners["active"]
    own, batch = LearnerSettings(**SIZES | settings), random_batch(INPUTS, ACTIONS, BATCH, masked)
    if all_legal:
        batch = batch._replace(mask=batch.mask | True, next_mask=batch.mask | True)
    params, target = (shaken(learner.architecture.init(0), seed) for seed in (1, 2))

    def update(params, target, batch, seed):
        state, clock = learner_state(learner, params, target), CLOCK._replace(rng=STREAM._replace(seed=seed))
        context = learner.context(state, batch, clock)
        drawn = DRAWS if own.head == "implicit" else []
        draws = {(name, purpose): getattr(context, name).listed[0].levels(purpose) for name, purpose in drawn}
        losses, (state, result) = learner.losses(state, context), learner.update(state, batch, clock)
        return state.params, losses.means | {"total": losses.total}, result.priorities, draws

    after, logged, priorities, draws = jax.device_get(jax.jit(update)(params, target, batch, STREAM.seed))
    reference = NumpyLearner(
        own,
        params,
        target if own.target_period_steps else params,
        batch,
        {name: np.asarray(levels, float) for name, levels in draws.items()},
    )
    return Update(params, {name: params[name] - after[name] for name in params}, logged, priorities, draws, reference)


@cache
def case(name):
    return one_update(**CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_losses_priorities_and_every_arrays_gradient_match_the_papers(name):
    update, rng = case(name), np.random.default_rng(0)
    losses, total, priorities = update.reference.losses(update.params)
    expected = {name: values.mean() for name, values in losses.items()} | {"total": total}
    assert {name: float(mean) for name, mean in update.logged.items()} == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert_allclose(update.priorities, priorities, rtol=1e-4, atol=1e-5)
    for array, gradient in update.gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = from_papers.slope_along(
            lambda value, array=array: update.reference.losses(update.params | {array: value})[1],
            update.params[array],
            direction,
        )
        assert_allclose(np.sum(gradient * direction), slope, rtol=1e-3, atol=1e-4, err_msg=array)


@pytest.mark.parametrize("name", CASES)
def test_each_option_of_a_case_matters_to_its_loss(name):
    """Otherwise the comparison above would pass with the option ignored."""
    params, reference = case(name).params, case(name).reference
    shape_the_arrays = {"head", "ensemble", "layer_norm", "target_period_steps"}
    shape_the_draws = {"target_quantiles", "acting_quantiles", "shared_levels", "stratified_levels"}
    outcome = np.hstack(reference.losses(params)[1:])
    for option in CASES[name].keys() - shape_the_arrays - shape_the_draws:
        settings, batch = reference.settings, reference.batch
        if option == "masked":
            batch = batch._replace(mask=None, next_mask=None)
        else:
            settings = dataclasses.replace(settings, **{option: getattr(LearnerSettings(), option)})
        without = NumpyLearner(settings, params, reference.target.params, batch, reference.draws)
        assert not np.allclose(np.hstack(without.losses(params)[1:]), outcome, rtol=3e-4), option


def test_iqn_draws_each_set_of_levels_apart_and_for_each_transition_unless_they_are_shared():
    own, shared = case("iqn").draws, case("iqn, shared levels").draws
    assert [own[draw].shape for draw in DRAWS] == [(BATCH, count) for count in (7, 2, 2, 2, 10)]
    assert [shared[draw].shape for draw in DRAWS] == [(1, count) for count in (7, 2, 2, 2, 10)]
    levels = np.concatenate([draw.ravel() for draw in own.values()])
    assert len(set(levels)) > len(levels) - 3
    assert_allclose(np.quantile(levels, [0, 0.5, 1]), [0, 0.5, 1], atol=0.1)


@pytest.mark.parametrize(
    ("name", "harmless"),
    [
        ("qrdqn", {"representation": "ksme", "representation_weight": 0}),
        ("qrdqn", {"risk": "cvar:1"}),
        ("iqn", {"risk": "cvar:1"}),
        ("m-qrdqn, mixture, mico", {"masked": True, "all_legal": True}),
        ("dqn", {"masked": True, "all_legal": True}),
    ],
)
def test_a_part_at_its_neutral_setting_leaves_the_update_as_it_was(name, harmless):
    plain, found = case(name), one_update(**CASES[name] | harmless)
    assert_allclose(found.priorities, plain.priorities, rtol=1e-6)
    for array, gradient in plain.gradients.items():
        assert_allclose(found.gradients[array], gradient, atol=1e-6)


def test_the_forms_for_a_gpu_give_the_same_update():
    with form_for("gpu"):
        found = one_update(**CASES["ids"])
    for array, gradient in case("ids").gradients.items():
        assert_allclose(found.gradients[array], gradient, atol=1e-5)


def test_bfloat16_changes_an_update_little():
    exact, rough = case("qrdqn"), one_update(**CASES["qrdqn"], precision="bfloat16")
    assert_allclose(rough.priorities, exact.priorities, rtol=0.03)
    ours, theirs = (np.concatenate([g.ravel() for g in update.gradients.values()]) for update in (rough, exact))
    assert ours.dtype == np.float32
    assert 0 < np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


def test_fqfs_fraction_losses_train_the_proposal_alone_and_its_quantile_loss_all_the_rest():
    learner = agent_for(vector_task(INPUTS, ACTIONS), head="proposed", **SIZES).learners["active"]
    params, batch = shaken(learner.architecture.init(0), 1), random_batch(INPUTS, ACTIONS)

    def losses(online):
        state = learner_state(learner, online, params)
        return learner.losses(state, learner.context(state, batch, CLOCK)).means

    gradients = jax.device_get(jax.jit(jax.jacrev(losses))(params))
    trained = {loss: {name for name in params if arrays[name].any()} for loss, arrays in gradients.items()}
    assert trained["fraction"] == trained["fraction_entropy"] == {"head.proposal.weight", "head.proposal.bias"}
    assert trained["quantile"] == params.keys() - trained["fraction"]


def test_noise_is_learned_and_drawn_apart_for_the_online_and_target_networks():
    learner = agent_for(vector_task(INPUTS, ACTIONS), DESCENT, head="scalar", noisy=True, **SIZES).learners["active"]
    params, batch = learner.architecture.init(0), random_batch(INPUTS, ACTIONS)

    def update(params, counter):
        state, clock = learner.init(params, {}), CLOCK._replace(rng=STREAM._replace(counter=counter))
        context = learner.context(state, batch, clock)
        return context.online.means(), context.target.means(), learner.update(state, batch, clock)[0].params

    (*first, after), (*second, _) = (jax.device_get(jax.jit(update)(params, counter)) for counter in (0, 1))
    assert not any(np.allclose(*pair) for pair in itertools.combinations([*first, *second], 2))
    noises = [name for name in params if name.endswith("_noise")]
    assert len(noises) == 4
    assert all(name.startswith("head.") and (after[name] != params[name]).any() for name in noises)


def test_normalisation_standardises_observations_and_divides_rewards_without_centring_them():
    batch = random_batch(INPUTS, ACTIONS)
    (obs,), (next_obs,), reward = batch.obs, batch.next_obs, batch.reward + 0.3 - batch.reward.mean()
    found = []
    for normalize in (True, False):
        options = {"normalize_observations": normalize, "normalize_rewards": normalize}
        learner = agent_for(vector_task(INPUTS, ACTIONS), DESCENT, head="table", **SIZES, **options).learners["active"]
        if normalize:
            seen = batch._replace(obs=(50 * obs + 9,), next_obs=(50 * next_obs + 9,), reward=100 * reward)
        else:
            standard = [((array - obs.mean(axis=0)) / obs.std(axis=0),) for array in (obs, next_obs)]
            seen = batch._replace(obs=standard[0], next_obs=standard[1], reward=reward / reward.std())
        update = jax.jit(lambda params, batch, learner=learner: learner.update(learner.init(params, {}), batch, CLOCK))
        found.append(update(learner.architecture.init(0), seen._replace(first_reward=seen.reward))[0].params)
    assert_allclose(found[0]["scales.reward.variance"], np.var(100 * reward), rtol=1e-5)
    for name, array in found[1].items():
        assert_allclose(found[0][name], array, atol=1e-5)


def test_the_target_network_starts_as_a_copy_of_the_online_one_unless_there_is_none():
    for period in (100, 0):
        learner = agent_for(vector_task(INPUTS, ACTIONS), target_period_steps=period, **SIZES).learners["active"]
        state = jax.jit(learner.init)(params := learner.architecture.init(0), {})
        assert state.target.keys() == (params.keys() if period else set())
        for name, array in (*state.params.items(), *state.target.items()):
            assert_array_equal(array, params[name])
