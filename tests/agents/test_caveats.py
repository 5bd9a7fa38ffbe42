"""A policy says, once, when its quantiles are not the plain return's."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from shipping_parts import untrained_policy

from fractile.errors import FractileWarning
from fractile.export.files import export
from fractile.policies.policy import Policy

OBS = np.zeros(3, np.float32)


def policy_with(agent="qrdqn", **settings):
    plain = {"kappa": 0, "quantiles": 10} | settings
    return untrained_policy(spaces.Box(-3, 3, (3,), np.float32), spaces.Discrete(2), False, agent, **plain)


def said(policy, levels):
    with warnings.catch_warnings(record=True, action="always") as caught:
        policy.quantiles(OBS, levels)
    return [str(warning.message) for warning in caught if warning.category is FractileWarning]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kappa": 1}, "kappa = 1 narrows"),
        ({"clip_rewards": True}, "clipped to [-1, 1]"),
        ({"munchausen": True}, "Munchausen's bonus"),
        ({"agent": "dqn", "kappa": 1}, "the mean alone"),
    ],
)
def test_it_warns_once_of_what_changes_the_return(settings, words):
    policy = policy_with(**settings)
    (message,) = said(policy, [0.2, 0.5])
    assert words in message
    assert said(policy, [0.3]) == []


def test_a_policy_from_before_kappa_has_fallen_says_so():
    early = policy_with(kappa_decay_steps=1_000, warmup_steps=100)
    late = Policy(replace(early._record, step=1_100))
    (message,) = said(early, [0.5])
    assert "before kappa fell to 0" in message
    assert said(late, [0.5]) == []
    with pytest.warns(FractileWarning, match="too little risk"):
        early.act(OBS, risk="cvar:0.5")


def test_kappa_is_nothing_to_the_categorical_head():
    assert said(policy_with("c51", kappa=1), [0.5]) == []


@pytest.mark.parametrize(
    ("agent", "within", "beyond"), [("qrdqn", 0.05, 0.04), ("iqn", 0.01, 0.005), ("fqf", 0.1, 0.01)]
)
def test_it_warns_once_of_a_level_beyond_the_outermost_atom(agent, within, beyond):
    policy = policy_with(agent)
    assert said(policy, [within, 1 - within]) == []
    (message,) = said(policy, [0.5, beyond])
    assert f"The level {beyond} lies beyond the outermost atoms" in message
    assert said(policy, [1 - beyond]) == []


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_grid_whose_ends_hold_mass_may_hide_a_tail(adaptive):
    (message,) = said(policy_with("c51", adaptive_grid=adaptive), [0, 1])
    assert "The levels 0, 1 lie beyond" in message and ("value_min" in message) != adaptive


def test_the_warning_points_at_the_users_line():
    with pytest.warns(FractileWarning) as caught:
        policy_with(kappa=1).quantiles(OBS, [0.5])
    assert caught[0].filename == __file__


def test_an_exported_file_carries_them(tmp_path):
    onnx = pytest.importorskip("onnx")
    with pytest.warns(FractileWarning) as caught:
        export(policy_with(clip_rewards=True), tmp_path / "policy.onnx", levels=[0.01, 0.5])
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "policy.onnx").metadata_props}
    clipped, tail = json.loads(metadata["caveats"])
    assert "clipped" in clipped and "The level 0.01 lies beyond" in tail
    assert [str(warning.message) for warning in caught if warning.category is FractileWarning] == [clipped, tail]
