"""A setting that no part reads gets a warning, and so does a part that has nothing to work on."""

import contextlib
import warnings

import pytest

from fractile import Agent
from fractile.errors import FractileWarning
from fractile.training.plan import plan_run
from fractile.training.request import Request


def planned(agent, env="CartPole-v1", **settings):
    with warnings.catch_warnings(record=True, action="always") as caught, contextlib.ExitStack() as stack:
        plan = plan_run(Request.of(env, agent, settings), None, stack)
    return plan, [str(warning.message) for warning in caught if warning.category is FractileWarning]


@pytest.mark.parametrize(
    ("agent", "settings", "unread"),
    [
        ("qrdqn", {"cosines": 64, "priority_exponent": 0.6, "gamma": 0.9}, "cosines or priority_exponent"),
        ("dqn", {"quantiles": 200}, "quantiles"),
        ("iqn", {"munchausen_temperature": 0.03}, "munchausen_temperature"),
        ("iqn", {"torso": "impala"}, "torso"),
        ("ids", {"epsilon_end": 0.1}, "epsilon_end"),
        ("ksme-iqn", {"distance": "cosine"}, "distance"),
        ("qrdqn", {"polyak": 0.01, "target_period_steps": 50}, "target_period_steps"),
        ("qrdqn", {"passive_agent": "dqn", "quantiles": 9, "passive_kappa": 2}, "passive_kappa"),
        (Agent(risk=abs), {"risk": "cvar:0.5"}, "risk"),
    ],
)
def test_it_names_the_settings_that_have_no_effect(agent, settings, unread):
    (message,) = planned(agent, **settings)[1]
    assert message.startswith(f"No part of this agent reads {unread}, so")


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        (
            "m-iqn",
            {"cosines": 8, "munchausen_temperature": 0.1, "double": False, "prioritized": True, "importance_end": 0.5},
        ),
        ("dqn", {"passive_agent": "fqf", "fraction_entropy": 0.1}),
        ("btr", {}),
    ],
)
def test_settings_that_are_read_or_only_switch_off_are_not_named(agent, settings):
    assert planned(agent, **settings)[1] == []


def test_a_full_listing_is_not_the_users_choice():
    listing = planned("dqn")[0].settings.flat()
    assert planned(listing.pop("agent"), listing.pop("env"), **listing)[1] == []


def test_a_representation_loss_with_no_layer_to_shape_says_so():
    (message,) = planned("ksme-iqn", hidden=[32])[1]
    assert "this torso has none" in message


def test_an_own_risk_measure_takes_the_recipe_for_risk():
    own = planned(Agent(risk=abs))[0].settings.learners["active"]
    assert own.kappa == 0 < own.risk_ramp_steps
