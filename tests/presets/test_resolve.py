"""Where each setting comes from. Nothing here depends on the values of the default recipes."""

import itertools

import pytest
from tiny_agents import vector_task

from fractile import FractileError
from fractile.config.building.agents import build_agent
from fractile.config.presets import resolve
from fractile.config.presets.agents import PRESETS
from fractile.config.presets.layers import Layers
from fractile.config.presets.resolve import fresh_settings, resumed_settings
from fractile.config.settings.flat import LEARNER_FIELDS, Settings, cleaned
from fractile.config.settings.learner import LOSSES

KINDS = ("vector", "discrete", "grid", "image")
WISHES = [
    {},
    {"double": True},
    {"munchausen": True},
    {"munchausen": False, "double": True},
    {"risk": "cvar:0.25"},
    {"head": "scalar"},
    {"exploration": "information"},
    {"head": "categorical", "value_min": 5_000},
    {"head": "categorical", "value_max": -5_000},
    {"loss": "sarsa"},
    {"loss": "double_q"},
    {"loss": "qr"},
    {"passive_agent": "m-iqn"},
    {"passive_agent": "dqn", "risk": "cvar:0.25"},
    {"passive_agent": "ids", "munchausen": True},
    {"passive_agent": "c51", "passive_loss": "double_q_pv"},
]


def resolved(kind="vector", fitting=None, **given):
    return fresh_settings(cleaned(given), kind, Layers.of(fitting or {})).settings.flat()


def refusal(**given):
    try:
        resolved(**given)
    except FractileError as error:
        return str(error)
    return None


@pytest.fixture
def use_recipe(monkeypatch):
    def use(**values):
        values = {"agent": "qrdqn", "steps": 1_000, "warmup_steps": 10} | values
        monkeypatch.setattr(resolve, "recipe_layers", lambda *_: Layers.of(cleaned(values)))

    return use


def test_the_user_precedes_the_preset_and_the_environment_which_precede_the_recipe(use_recipe):
    use_recipe(n_step=7, dueling=False, batch_size=5, envs=9, gamma=0.5)
    found = resolved(agent="btr", fitting={"envs": 2, "batch_size": 6}, n_step=2, batch_size=11)
    expected = {"n_step": 2, "batch_size": 11, "dueling": True, "envs": 2, "gamma": 0.5}
    assert {name: found[name] for name in expected} == expected


def test_a_stored_run_precedes_the_recipe_and_takes_only_changes_that_leave_learning_alone(use_recipe):
    use_recipe(n_step=7)
    stored = fresh_settings({"steps": 1_000}, "vector", Layers()).settings
    use_recipe(n_step=2)
    changes = {"steps": 5_000, "log_period_steps": 3, "forecast_steps": 300, "n_step": 7}
    assert resumed_settings(changes, stored, "run").flat() == stored.flat() | changes
    for given, cause in (({"n_step": 2}, "n_step = 7"), ({"steps": 999}, "only be extended")):
        with pytest.raises(FractileError, match=cause):
            resumed_settings(given, stored, "run")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"agent": "m-iqn", "double": True}, "munchausen cannot go with double"),
        ({"agent": "dqn", "risk": "cvar:0.25"}, "needs a distribution"),
        ({"agent": "ids", "risk": "cvar:0.25"}, "cannot follow the risk measure"),
        ({"agent": "ids", "munchausen": True}, "cannot go with information-directed"),
        ({"agent": "dqn", "loss": "sarsa", "double": True}, "conflicts with double"),
        ({"agent": "m-iqn", "loss": "sarsa"}, "each choose the target"),
        ({"agent": "dqn", "loss": "double_q_v"}, "reads a second learner"),
        ({"agent": "dqn", "passive_gamma": 0.5}, "needs a passive learner"),
        ({"agent": "tandem", "passive_risk": "cvar:0.5"}, "passive learner's settings.*needs a distribution"),
        ({"agent": "qr-dqn"}, "qrdqn"),
    ],
)
def test_unsound_wishes_are_refused_with_the_reason(given, cause):
    with pytest.raises(FractileError, match=cause):
        build_agent(Settings.from_flat(resolved(**given)), vector_task(2, 2), {})


@pytest.mark.parametrize("agent", PRESETS)
def test_no_recipe_causes_a_refusal_or_overrides_a_wish(agent, use_recipe):
    outcomes = []
    for (index, wish), recipe in itertools.product(enumerate(WISHES), ("default", "published")):
        for kind in KINDS:
            given = {"agent": agent, "recipe": recipe, "kind": kind, **wish}
            try:
                assert resolved(**given).items() >= cleaned(wish).items()
                outcomes.append((index, None))
            except FractileError as error:
                outcomes.append((index, str(error)))
    use_recipe()
    assert set(outcomes) == {(index, refusal(agent=agent, **wish)) for index, wish in enumerate(WISHES)}
    assert (0, None) in outcomes


@pytest.mark.parametrize(
    "recipe", [{"double": True}, {"munchausen": True}, {"risk": "cvar:0.5"}, {"double": True, "loss": "double_q"}]
)
def test_a_future_recipe_would_yield_too(recipe, use_recipe):
    wishes = [{"agent": agent, **wish} for agent in PRESETS for wish in WISHES]
    use_recipe()
    accepted = [wish for wish in wishes if refusal(**wish) is None]
    use_recipe(**recipe)
    assert [wish for wish in accepted if refusal(**wish)] == []


@pytest.mark.parametrize("loss", LOSSES)
def test_a_named_loss_brings_its_own_target_and_head(loss):
    found = resolved(agent="tandem", passive_loss=loss)
    assert (found["head"], found["double"]) == ("scalar", True)
    assert found["passive_double"] == loss.startswith("double_q")
    assert found["passive_head"] == ("table" if loss == "qr" else "scalar")


@pytest.mark.parametrize("recipe", ["default", "published"])
@pytest.mark.parametrize("agent", sorted(PRESETS.keys() - {"tandem"}))
def test_a_passive_twin_of_the_same_preset_has_the_same_settings(agent, recipe):
    for kind in KINDS:
        found = resolved(kind, agent=agent, passive_agent=agent, recipe=recipe, gamma=0.5, quantiles=9)
        assert all(found[f"passive_{name}"] == found[name] for name in LEARNER_FIELDS)


def test_a_passive_setting_follows_the_active_one_unless_it_is_given_or_its_preset_defines_it():
    found = resolved(agent="tandem", passive_agent="btr", gamma=0.5, n_step=2, batch_size=7, passive_batch_size=9)
    expected = {"gamma": (0.5, 0.5), "batch_size": (7, 9), "n_step": (2, 3), "double": (True, False)}
    assert {name: (found[name], found[f"passive_{name}"]) for name in expected} == expected


def test_a_passive_learner_does_not_inherit_what_makes_the_active_preset_that_agent():
    found = resolved(agent="ksme-m-iqn", passive_agent="c51")
    alone = resolved(agent="c51")
    for name in ("head", "munchausen", "representation", "quantiles", "value_max"):
        assert found[f"passive_{name}"] == alone[name]


@pytest.mark.parametrize("agent", PRESETS)
def test_resolved_settings_resolve_to_themselves_under_any_recipe(agent, use_recipe):
    first = resolved("image", agent=agent)
    use_recipe(n_step=9, gamma=0.1)
    assert resolved("vector", **first) == first == Settings.from_flat(first).flat()


def test_a_short_run_of_a_default_recipe_still_learns():
    assert resolved(steps=100)["warmup_steps"] <= 50
