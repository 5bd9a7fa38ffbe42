"""The published recipes against the figures of their sources."""

import pytest

from fractile.config.presets.layers import Layers
from fractile.config.presets.resolve import fresh_settings
from fractile.config.settings.flat import cleaned

GAMES = {"atari": "image", "minatar": "grid"}
ATARI_COLUMNS = "learning_rate", "optimizer_epsilon", "n_step", "target_period_steps", "warmup_steps", "prioritized"


def assert_published(kind, given, **expected):
    kind, facts = (GAMES[kind], {"game": kind}) if kind in GAMES else (kind, {})
    found = fresh_settings(cleaned(given | {"recipe": "published"}), kind, Layers(), facts).settings.flat()
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("given", "row", "more"),
    [
        ({"agent": "dqn"}, (6.25e-5, 1.5e-4, 1, 8_000, 20_000, False), {"epsilon_decay_steps": 250_000}),
        ({"agent": "c51"}, (2.5e-4, 3.125e-4, 1, 8_000, 20_000, False), {"quantiles": 51, "value_max": 10}),
        ({"agent": "qrdqn"}, (5e-5, 3.125e-4, 3, 8_000, 20_000, True), {"quantiles": 200, "sticky_actions": 0.25}),
        ({"agent": "iqn"}, (5e-5, 3.125e-4, 3, 8_000, 20_000, False), {"quantiles": 64, "acting_quantiles": 32}),
        ({"agent": "m-iqn"}, (5e-5, 3.125e-4, 1, 8_000, 20_000, False), {"munchausen_scale": 0.9}),
        ({"agent": "dqn", "munchausen": True}, (5e-5, 3.125e-4, 1, 8_000, 20_000, False), {"munchausen_clip": -1}),
        ({"agent": "ksme-iqn"}, (5e-5, 3.125e-4, 3, 8_000, 20_000, False), {"representation_weight": 0.5}),
        ({"agent": "ksme-m-iqn"}, (5e-5, 3.125e-4, 1, 8_000, 20_000, False), {"shared_levels": True}),
        ({"agent": "fqf"}, (5e-5, 3.125e-4, 1, 10_000, 50_000, False), {"quantiles": 32, "life_loss_terminal": True}),
        ({"agent": "ids"}, (5e-5, 3.125e-4, 1, 40_000, 50_000, False), {"quantiles": 200, "ensemble": 10}),
        ({"agent": "tandem"}, (2.5e-4, 9.765625e-6, 1, 30_000, 50_000, False), {"sticky_actions": 0}),
        ({"agent": "tandem", "optimizer": "adam"}, (5e-5, 3.125e-4, 1, 30_000, 50_000, False), {"shared_bias": True}),
    ],
)
def test_atari(given, row, more):
    common = {"steps": 50_000_000, "batch_size": 32, "replay_capacity": 10**6, "steps_per_update": 4, "gamma": 0.99}
    assert_published("atari", given, **common, **dict(zip(ATARI_COLUMNS, row)), **more, kappa=1, clip_rewards=True)


def test_beyond_the_rainbow():
    row = dict(zip(ATARI_COLUMNS, (1e-4, 1.953125e-5, 3, 500 * 64, 200_000, True)))
    pace = {"envs": 64, "steps_per_update": 64, "batch_size": 256, "replay_capacity": 2**20, "gamma": 0.997}
    parts = {"quantiles": 8, "acting_quantiles": 8, "first_cosine": 0, "priority_exponent": 0.2}
    assert_published("atari", {"agent": "btr"}, **row, **pace, **parts, max_gradient_norm=10, double=False)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("atari", {"agent": "tandem", "passive_loss": "qr"}, {"passive_quantiles": 201}),
        (
            "atari",
            {"agent": "dqn", "representation": "ksme"},
            {"representation_weight": 0.01, "scalar_loss": "squared"},
        ),
        ("minatar", {"agent": "dqn"}, {"learning_rate": 2.5e-4, "steps_per_update": 4, "target_period_steps": 1_000}),
        ("minatar", {"agent": "qrdqn"}, {"learning_rate": 1e-4, "quantiles": 51, "n_step": 1, "prioritized": False}),
        ("minatar", {"agent": "c51"}, {"quantiles": 51, "value_max": 100, "n_step": 3}),
        ("vector", {"agent": "dqn"}, {"learning_rate": 1e-3, "steps_per_update": 4, "scalar_loss": "squared"}),
        ("vector", {"agent": "iqn"}, {"learning_rate": 1e-4, "steps_per_update": 2, "quantiles": 32}),
        ("vector", {"agent": "m-iqn"}, {"munchausen_temperature": 0.03, "munchausen_scale": 1}),
        ("vector", {"agent": "dqn", "munchausen": True}, {"munchausen_temperature": 100, "munchausen_clip": -1_000}),
        ("vector", {"agent": "c51", "env": "CartPole-v1"}, {"value_max": 200, "n_step": 3}),
        ("vector", {"agent": "c51", "env": "MountainCar-v0"}, {"value_max": 100}),
        ("vector", {"agent": "c51", "env": "LunarLander-v3"}, {"value_max": 300, "target_period_steps": 300}),
    ],
)
def test_variants_and_smaller_environments(kind, given, expected):
    assert_published(kind, given, **expected)
