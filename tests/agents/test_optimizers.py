from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from tiny_agents import agent_for, vector_task

import fractile
from fractile.networks.architecture import Role

RNG = np.random.default_rng(0)
PARAMS = {"weight": RNG.normal(size=(3, 2)), "bias": RNG.normal(size=2)}
GRADIENTS = {name: RNG.normal(size=(50, *array.shape)) * [1, 1e-3] for name, array in PARAMS.items()}


def stepped(step, init):
    """The weights after 50 updates, 10 steps apart."""

    def update(carry, one):
        return step(carry[0], one[0], carry[1], one[1]), None

    def run(params, gradients):
        return jax.lax.scan(update, (params, init(params)), (gradients, 10 * np.arange(50)))[0][0]

    return np.concatenate([array.ravel() for array in jax.device_get(jax.jit(run)(PARAMS, GRADIENTS)).values()])


def by_fractile(group="values", parts=None, **settings):
    rule = agent_for(vector_task(1, 2), parts, head="proposed", **settings).learners["active"].optimizers[Role(group)]
    return stepped(partial(rule.step, loss=0.0, loss_at=None), rule.transformation.init)


def by_optax(optimizer):
    def step(params, gradients, state, _):
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    return stepped(step, optimizer.init)


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        ({}, optax.adam(0.01, eps=1e-3)),
        ({"optimizer": "rmsprop"}, optax.rmsprop(0.01, decay=0.95, eps=1e-3, centered=True)),
        ({"max_gradient_norm": 2}, optax.chain(optax.clip_by_global_norm(2), optax.adam(0.01, eps=1e-3))),
        (
            {"learning_rate_decay": 0.1, "learning_rate_decay_steps": 300},
            optax.adam(optax.linear_schedule(0.01, 0.001, 30), eps=1e-3),
        ),
    ],
    ids=["adam", "rmsprop", "clipping", "decay"],
)
def test_built_in_optimisers_match_optax(settings, optimizer):
    assert_allclose(by_fractile(learning_rate=0.01, optimizer_epsilon=1e-3, **settings), by_optax(optimizer), atol=1e-5)


def test_fractions_have_their_own_rmsprop():
    expected = by_optax(optax.rmsprop(0.02, decay=0.95, eps=1e-5, eps_in_sqrt=False))
    assert_allclose(by_fractile("fractions", fraction_learning_rate=0.02, learning_rate=1), expected, atol=1e-5)


def test_the_users_optimisers_replace_the_rate_and_the_clipping():
    own = {"values": optax.adamw(0.01, weight_decay=0.5), "fractions": optax.sgd(0.03, momentum=0.9)}
    parts = fractile.Agent(optimizer=own["values"], fraction_optimizer=own["fractions"])
    for group, optimizer in own.items():
        assert_allclose(
            by_fractile(group, parts, learning_rate=5, max_gradient_norm=0.1), by_optax(optimizer), atol=1e-6
        )


def test_an_optimisers_constructor_is_refused_in_place_of_an_optimiser():
    with pytest.raises(fractile.FractileError, match="must be an Optax optimiser"):
        by_fractile(parts=fractile.Agent(optimizer=optax.adam))


def test_weight_decay_is_adamw_on_the_matrices_alone():
    theirs = optax.adamw(0.01, weight_decay=0.5, mask={"weight": True, "bias": False})
    assert_allclose(by_fractile(learning_rate=0.01, weight_decay=0.5), by_optax(theirs), atol=1e-5)
