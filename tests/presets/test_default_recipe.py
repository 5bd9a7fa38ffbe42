"""What the default recipe does for a short run, what gives way to the user, and what a run says of its recipe."""

import pytest

from fractile.config.presets.layers import Layers
from fractile.config.presets.recipes import recipe_note
from fractile.config.presets.resolve import fresh_settings
from fractile.config.settings.flat import cleaned

KINDS = ("vector", "discrete", "grid", "image")


def resolved(kind, fitting=None, **given):
    return fresh_settings(cleaned(given), kind, Layers.of(fitting or {})).settings.flat()


def note(kind, **given):
    return recipe_note(kind, fresh_settings(cleaned(given), kind, Layers()).settings, given, {})


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_run_makes_thousands_of_updates_and_as_many_between_target_copies(kind):
    usual, short = resolved(kind), resolved(kind, steps=30_000)
    assert (short["steps"] - short["warmup_steps"]) / short["steps_per_update"] > 3_000
    between = [run["target_period_steps"] / run["steps_per_update"] for run in (usual, short)]
    assert between[0] == between[1]


def test_the_steps_of_exploring_have_left_a_short_runs_replay_by_its_end():
    short = resolved("vector", steps=60_000)
    assert short["n_step"] > 1 and short["replay_capacity"] == 60_000 - short["epsilon_decay_steps"]
    assert resolved("vector", steps=60_000, n_step=1)["replay_capacity"] == resolved("vector")["replay_capacity"]


def test_what_the_user_or_a_dataset_asks_for_stands():
    own = resolved("grid", steps=30_000, steps_per_update=50, replay_capacity=99_999)
    assert (own["steps_per_update"], own["replay_capacity"]) == (50, 99_999)
    assert own["target_period_steps"] == resolved("grid")["target_period_steps"]
    assert resolved("grid", {"replay_capacity": 88_888}, steps=30_000)["replay_capacity"] == 88_888


def test_a_published_recipe_is_never_scaled():
    short, usual = (resolved("grid", recipe="published", **given) for given in ({"steps": 1_000}, {}))
    assert all(short[name] == usual[name] for name in ("steps_per_update", "target_period_steps", "replay_capacity"))


def test_the_note_names_the_recipe_the_reason_and_the_scaling():
    assert note("discrete") == (
        "It takes the default recipe for discrete tasks, since the observation has only categories and flags."
    )
    assert note("grid", steps=30_000).endswith("is 2,000,000 steps, so this run updates 8 times as often.")
    assert "as often" not in note("grid", steps=30_000, steps_per_update=1)
    assert "published recipe for image tasks" in note("image", recipe="published", steps=1_000)


@pytest.mark.parametrize("end", ["value_min", "value_max"])
def test_naming_an_end_of_the_grid_fixes_it(end):
    assert resolved("vector", agent="c51")["adaptive_grid"]
    assert not resolved("vector", agent="c51", **{end: 3})["adaptive_grid"]
    for name in (end, f"passive_{end}"):
        assert not resolved("vector", passive_agent="c51", **{name: 3})["passive_adaptive_grid"]


def test_kappa_falls_to_zero_unless_it_is_named():
    usual = resolved("vector")
    assert usual["kappa"] == 0 < usual["kappa_decay_steps"] < usual["steps"]
    for given in ({"kappa": 0}, {"kappa": 1}):
        assert resolved("vector", **given)["kappa_decay_steps"] == 0
    assert resolved("vector", kappa=0.01, kappa_start=2)["kappa_decay_steps"] == usual["kappa_decay_steps"]
    assert resolved("vector", kappa=0, passive_agent="iqn")["passive_kappa_decay_steps"] == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("steps", [4_000, 1_000_000])
def test_a_risk_measure_has_true_quantiles_and_its_whole_weight_for_the_end_of_a_run(kind, steps):
    run = resolved(kind, steps=steps, risk="cvar:0.5")
    assert run["kappa"] == 0 < run["kappa_decay_steps"] <= 0.4 * steps
    assert 0 < run["risk_ramp_steps"] <= 0.6 * (steps - run["warmup_steps"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("steps", [10, 1_500, 4_000, 30_000])
def test_kappa_has_fallen_before_even_a_short_run_ends(kind, steps):
    run = resolved(kind, steps=steps, passive_agent="iqn")
    for name in ("kappa_decay_steps", "passive_kappa_decay_steps"):
        assert run["warmup_steps"] + run[name] < steps


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("given", [{}, {"steps": 4_000}])
def test_the_importance_exponent_reaches_its_final_value_as_the_run_ends_and_a_given_decay_stands(kind, given):
    run = resolved(kind, **given, passive_agent="iqn")
    assert run["warmup_steps"] + run["importance_steps"] == run["steps"] and run["passive_settle_share"] > 0
    own = resolved(kind, **given, learning_rate_decay_steps=10**8)
    assert (own["learning_rate_decay_steps"], own["settle_share"]) == (10**8, 0)
