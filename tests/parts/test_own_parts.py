"""A user's target, exploration, risk, sampler, target update and weighted loss term do what they say."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from numpy_learner import shaken
from shipping_parts import untrained_policy
from tiny_agents import (
    CLOCK,
    COUNTING,
    STREAM,
    agent_for,
    episode,
    observed,
    random_batch,
    tabular_task,
    vector_task,
    with_table,
)

from fractile import Agent, FractileError
from fractile.config.building.risks import risk_from
from fractile.errors import FractileWarning
from fractile.parts import Atoms, Head, Loss, Risk, Sampler, quantile_loss, untrained
from fractile.timestep import Inputs, VectorStep

TASK = vector_task(3, 2)
SMALL = {"hidden": (4, 5), "quantiles": 3, "cosines": 2, "batch_size": 8, "replay_capacity": 16}
SMALL |= {"steps_per_update": 1, "warmup_steps": 0}
VECTOR_STEPS = episode(np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32), [1, -2, 0, 3, 1], "terminated")


def updated(parts, updates=2, **settings):
    """The agent's state after some updates on one episode."""
    agent = agent_for(TASK, parts, **SMALL | settings)

    def run(state):
        state = observed(agent, state, VECTOR_STEPS, [0, 1, 1, 0, 1, 0])
        return jax.lax.fori_loop(0, updates, lambda _, state: agent.update(state), state)

    return jax.device_get(jax.jit(run)(agent.init(0, agent.initial_params(0))))


def traced(parts, **settings):
    agent = agent_for(TASK, parts, **SMALL | settings)
    state = jax.eval_shape(lambda: agent.init(0, agent.initial_params(0)))
    step = VectorStep.showing((np.zeros((1, 3), np.float32),), None)
    jax.eval_shape(lambda state: agent.act(agent.acting_params(state), agent.start_episodes(), step, STREAM), state)
    return jax.eval_shape(agent.update, state)


def double_q(context):
    return context.backup(context.target_next.atoms("target").of(context.online_next.best_action()))


class Even(Sampler):
    def sample(self, state, transitions, key, count, elapsed_steps):
        return transitions.uniform(key, count), jnp.ones(count)


@pytest.mark.parametrize("settings", [{"head": "implicit"}, {"exploration": "information", "ensemble": 2}])
def test_own_parts_that_restate_built_in_ones_learn_the_same(settings):
    parts = Agent(
        target=double_q, sampler=Even(), target_update=lambda new, old, _: optax.incremental_update(new, old, 0.3)
    )
    own, built_in = updated(parts, **settings).learners, updated(None, double=True, polyak=0.3, **settings).learners
    jax.tree.map(lambda ours, theirs: assert_allclose(ours, theirs, atol=1e-6), own, built_in)


def test_polyak_moves_the_target_by_its_share_at_every_update_whatever_the_period():
    learner = updated(COUNTING, 3, polyak=0.5, target_period_steps=0, initializer="he").learners["active"]
    assert_array_equal(learner.params["torso.dense.0.bias"], 3)
    assert_array_equal(learner.target["torso.dense.0.bias"], 3 / 2 + 2 / 4 + 1 / 8)


def test_a_target_update_is_told_how_many_updates_were_made():
    parts = Agent(target_update=lambda online, target, updates: jax.tree.map(lambda old: 0 * old + updates, target))
    learners = updated(parts, 3, passive_agent="qrdqn", passive_updates=2).learners
    assert [learner.target["torso.dense.0.bias"][0] for learner in learners.values()] == [3, 6]


def test_boltzmann_exploration_plays_legal_actions_by_their_softmax_once_warm_up_is_over():
    parts = Agent(exploration=lambda forward, key, _: jax.random.categorical(key, forward.legal_scores()))
    agent = agent_for(tabular_task(1, 3, masked=True), parts, head="scalar", hidden=(), envs=4_000, warmup_steps=10)
    vector_step = VectorStep.showing((np.zeros(4_000, np.int32),), np.tile([True, False, True], (4_000, 1)))
    params = {"active": with_table({}, [[0, 9, np.log(4)]])}
    act = jax.jit(lambda step: agent.act(params, agent.start_episodes(), vector_step, STREAM._replace(counter=step))[1])
    for step, shares in ((9, [0.5, 0, 0.5]), (10, [0.2, 0, 0.8])):
        assert_allclose(np.bincount(act(step)) / 4_000, shares, atol=0.025)


@pytest.mark.parametrize("agent", ["c51", "qrdqn", "iqn", "fqf"])
def test_a_function_of_the_level_scores_as_the_measure_that_it_restates(agent):
    record = untrained_policy(spaces.Box(-1, 1, (3,)), spaces.Discrete(4), agent=agent)._record
    stacks = (np.random.default_rng(0).normal(size=(5, 1, 3)).astype(np.float32),)
    pairs = [("cvar:0.25", lambda tau: 0.25 * tau), ("pow:2", np.cbrt), ("cvar:0.25", lambda tau: 0.25 - tau / 4)]
    scores = jax.jit(
        lambda: [[record.functions.scores(record.params, Inputs(stacks), risk_from(r)) for r in pair] for pair in pairs]
    )
    for named, own in jax.device_get(scores()):
        assert_allclose(own, named, atol=2e-3 * np.abs(named).max())


class MeanLessVariance(Risk):
    def score(self, atoms):
        return atoms.mean() - atoms.variance()


@pytest.mark.parametrize(("unit", "action"), [(0.1, 1), (10, 0)])
def test_a_risk_object_sees_the_environments_own_units(unit, action):
    agent = agent_for(
        tabular_task(1, 2), Agent(risk=MeanLessVariance()), quantiles=2, hidden=(), normalize_rewards=True
    )
    params = with_table(agent.initial_params(0)["active"], [[[0, 0], [-0.5, 1.5]]])
    params["scales.reward.variance"] = np.float32([unit**2])
    assert jax.jit(agent.actors["active"].act_on_stacks)(params, (np.zeros((1, 1), np.int32),), None)[2] == action


class Newest(Sampler):
    """It counts the transitions written, and keeps the last losses."""

    def init(self, slots):
        return {"written": jnp.int32(0), "losses": jnp.zeros(slots)}

    def written(self, state, slots, is_new):
        return state | {"written": state["written"] + is_new.sum()}

    def sample(self, state, transitions, key, count, elapsed_steps):
        return transitions.uniform(key, count, newest=0.4), jnp.ones(count)

    def updated(self, state, slots, losses):
        return state | {"losses": state["losses"].at[slots].set(losses)}


def test_a_sampler_keeps_its_state_and_hears_of_writes_and_losses():
    state = updated(Agent(sampler=Newest()))
    assert state.replays["active"].sampler["written"] == 5
    assert np.flatnonzero(state.replays["active"].sampler["losses"]).tolist() == [3, 4]
    state.fault.check(TASK)


def test_a_slot_where_no_transition_starts_stops_the_run():
    class Last(Sampler):
        def sample(self, state, transitions, key, count, elapsed_steps):
            return jnp.full(count, 5), jnp.ones(count)  # The episode's last observation.

    with pytest.raises(FractileError, match="Your sampler gave a slot"):
        updated(Agent(sampler=Last())).fault.check(TASK)


class Pull(eqx.Module):
    """Its loss is least where its weights equal its goal."""

    weight: jax.Array
    goal: jax.Array = untrained()

    def __call__(self, context):
        return {"pull": Loss(jnp.sum(jnp.abs(self.weight - self.goal) ** 2) / 2)}


@pytest.mark.parametrize("goal", [2.0, 2 + 4j])
def test_a_terms_weights_descend_their_gradient_and_its_untrained_arrays_stay(goal):
    term = Pull(jnp.zeros(2, type(goal)), jnp.full(2, goal))
    terms = updated(Agent(loss_terms=[term], optimizer=optax.sgd(0.5))).learners["active"].terms
    assert_allclose(terms["0.weight"], 0.75 * goal, rtol=1e-6)
    assert_array_equal(terms["0.goal"], goal)


def test_complex_weights_of_a_torso_are_trained_downhill():
    class Torso(eqx.Module):
        weight: jax.Array

        def __call__(self, obs):
            return jnp.abs(self.weight - (2 + 4j))

    def pull(context):
        return {"pull": Loss(context.online.features**2, 1e3)}

    parts = Agent(torso=lambda shape, key: Torso(jnp.zeros(1, complex)), loss_terms=[pull])
    weight = updated(parts, 1, learning_rate=0.1).learners["active"].params["torso.module.weight"]
    assert_allclose(weight, 0.1 * (2 + 4j) / abs(2 + 4j), rtol=1e-3)  # Adam's first step has the length of its rate.


def test_layers_that_a_term_hides_from_the_optimiser_are_warned_of():
    layer = eqx.nn.Linear(4, 1, key=jax.random.key(0))

    def in_a_closure(context):
        return {"aux": Loss(jax.vmap(layer)(context.online.features))}

    class Plain:
        def __init__(self):
            self.layer = layer

        def __call__(self, context):
            return in_a_closure(context)

    for term in (in_a_closure, Plain()):
        with pytest.warns(FractileWarning, match="weights of layer, and they are not trained"):
            agent_for(TASK, Agent(loss_terms=[term]), **SMALL)


@pytest.mark.parametrize(
    "optimizer",
    [optax.polyak_sgd(), optax.lbfgs(), optax.chain(optax.adam(0.01), optax.contrib.reduce_on_plateau())],
    ids=["value", "line search", "plateau"],
)
def test_optimisers_that_take_extra_arguments_lower_the_loss(optimizer):
    learner = agent_for(TASK, Agent(optimizer=optimizer), head="scalar", hidden=(4,)).learners["active"]
    batch = random_batch(3, 2)

    def step(state, _):
        return learner.update(state, batch, CLOCK)[0], learner.losses(state, learner.context(state, batch, CLOCK)).total

    losses = jax.jit(lambda params: jax.lax.scan(step, learner.init(params, {}), length=10)[1])(
        shaken(learner.architecture.init(0), 1)
    )
    assert losses[-1] < 0.9 * losses[0]


class Pair(Head):
    layer: eqx.nn.Linear

    def __init__(self, features, actions, key):
        self.layer = eqx.nn.Linear(features, 2 * actions, key=key)

    def atoms(self, features, levels):
        return Atoms.equal(jax.vmap(self.layer)(features).reshape(len(features), -1, 2))

    def losses(self, features, levels, action, target):
        predicted = self.atoms(features, levels).of(action).values
        return {"pair": Loss(quantile_loss(predicted, jnp.array([[0.25, 0.75]]), target, 0), td=True)}


@pytest.mark.filterwarnings("error")
def test_an_own_head_takes_nothing_from_the_name_of_the_presets():
    found = [
        updated(Agent(head=Pair), head=name, risk="cvar:0.5", fraction_weighting="equal").learners
        for name in ("scalar", "proposed")
    ]
    jax.tree.map(assert_array_equal, *found)
    policy = untrained_policy(spaces.Box(-1, 1, (3,)), spaces.Discrete(2), agent="dqn", parts=Agent(head=Pair), kappa=1)
    assert policy.act(np.zeros(3), risk="cvar:0.5") in (0, 1)


def test_the_passive_learner_shares_a_part_unless_its_settings_choose_another():
    parts = Agent(target=double_q, risk=np.square, target_update=lambda online, target, _: online)

    def kinds(**settings):
        passive = agent_for(TASK, parts, passive_agent="qrdqn", **SMALL | settings).learners["passive"]
        return [type(part).__name__ for part in (passive.target, passive.risk, passive.target_update)]

    assert kinds() == ["OwnTarget", "Tabulated", "OwnTargetUpdate"]
    assert kinds(passive_loss="sarsa", passive_head="scalar", passive_polyak=0.1) == ["Sarsa", "Mean", "Polyak"]


class Total(Risk):
    def score(self, atoms):
        return atoms.values.sum()


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (
            {"target": lambda context: context.target_next.atoms()},
            r"Atoms whose two arrays have one shape, \(8, atoms\)",
        ),
        ({"target": lambda context: context.batch.reward}, "A target must return Atoms"),
        ({"target": lambda context: Atoms.equal(context.batch.reward)}, "A target must return Atoms"),
        ({"loss_terms": [0.5]}, "must be a function or a callable object"),
        ({"target": "sarsa"}, "set loss or munchausen"),
        ({"exploration": lambda scores, key: 0}, r"called as exploration\(forward, key, elapsed_steps\)"),
        ({"exploration": lambda forward, key, _: forward.scores()}, r"integers of shape \(1,\)"),
        ({"risk": lambda tau: tau - 0.5}, "level from 0 to 1"),
        ({"risk": Total}, r"risk=Total\(\)"),
        ({"risk": Total()}, "one number for each distribution"),
        ({"sampler": Even}, r"sampler=Even\(\)"),
        ({"sampler": lambda key: key}, "subclass of fractile.parts.Sampler"),
        ({"target_update": lambda online, target, _: list(online.values())}, "same names and shapes"),
        ({"loss_terms": [lambda context: {"odd": Loss(jnp.ones(3), td=True)}]}, "one value for each of 8 transitions"),
    ],
)
def test_a_mistake_in_a_part_is_named(parts, words):
    with pytest.raises(FractileError, match=words):
        traced(Agent(**parts))
