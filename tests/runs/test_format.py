"""Stored runs must open in every later release. If a test here fails, change the code, never the runs."""

import json
import re
import subprocess
import sys
import tomllib

import gymnasium
import jax
import numpy as np
import pytest
from fixtures.make_runs import OWN, RUNS, RUNS_OF_FORMAT_2, import_tables, outputs
from hardy import FIXTURES, copy_of, log_without_timings, stored_arrays

import fractile
from fractile.config.presets.layers import Layers
from fractile.config.presets.resolve import fresh_settings
from fractile.config.settings.files import settings_text
from fractile.config.settings.flat import Settings
from fractile.errors import FractileWarning
from fractile.offline.datasets.dataset import Dataset
from fractile.training.storage.folder import RunFolder

KNOWN = json.loads((FIXTURES / "outputs.json").read_text())


@pytest.mark.parametrize(("name", "learner"), [(name, learner) for name in KNOWN for learner in KNOWN[name]])
def test_a_stored_policy_gives_the_outputs_that_it_gave(name, learner):
    known = dict(KNOWN[name][learner])
    if name == "memory":  # Its forecast discounted the second step, although a total is not discounted from the start.
        known["forecast"] = 1 + (np.array(known["forecast"]) - 1) / 0.99
    policy = fractile.load(FIXTURES / name, learner=learner, agent=OWN if name == "parts" else None)
    for key, value in outputs(name, policy).items():
        np.testing.assert_allclose(value, known[key], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("error::fractile.errors.FractileWarning")
@pytest.mark.parametrize("name", [name for name in RUNS if name != "parts"])
def test_a_stored_run_resumes_and_extends(name, tmp_path):
    folder = copy_of(FIXTURES / name, tmp_path)
    run = fractile.train(RUNS[name][0], out=folder, steps=52, eval_episodes=0)
    before, after = stored_arrays(FIXTURES / name), stored_arrays(folder)
    assert (run.steps, run.metrics[-1]["updates"]) == (52, before["counters", "updates"] + 1)
    assert log_without_timings(folder)[:-1] == log_without_timings(FIXTURES / name)
    # The critic that forecast for continuous actions described a policy that has now moved on.
    retired = {key for key in before if re.search(r"(^|mu\.|nu\.|target\.)(head|control\.forecast)\.", key[1])}
    retired = retired if name in ("actor", "amounts") else set()
    if name in ("memory", "stock"):  # It followed the observation's stacks. A stock now has names of its own.
        retired.add(("episodes", "stacks.1"))
    if name in ("table", "amounts"):  # Each column had arrays of its own, and now the row has.
        retired |= {key for key in before if re.search(r"obs\.[12]", key[1])}
        before["replay-active-0", "obs.0"] = np.hstack(
            [before["replay-active-0", f"obs.{place}"] for place in range(3)]
        )
        assert (before["replay-active-0", "obs.0"] == after["replay-active-0", "obs.0"]).all()
    assert before.keys() - after.keys() == retired
    assert after["learner-active", "optimizers.values.count"] == before["learner-active", "optimizers.values.count"] + 1
    # One step of Adam moves a weight by little more than the learning rate.
    heads = [key for key in after if re.match(r"policy-active/(control.critics.\d.)?head", "/".join(key))]
    moves = [np.abs(after[key] - before[key]).max() for key in heads]
    assert 0 < max(moves) < 0.1
    old, new = (arrays["replay-active-0", "obs.1" if name == "depot" else "obs.0"] for arrays in (before, after))
    assert np.any(old != new[: len(old)], axis=1).sum() <= 8  # Two steps in two envs write at most so many slots.


@pytest.mark.parametrize("name", RUNS_OF_FORMAT_2)
def test_a_run_of_format_2_gives_the_outputs_that_it_gave_and_extends(name, tmp_path):
    stored = FIXTURES.with_name("format-2")
    known = json.loads((stored / "outputs.json").read_text())[name]["active"]
    found = outputs(name, fractile.load(stored / name))
    assert found.keys() == known.keys()
    if name == "table":
        assert found.pop("action") == known["action"]
    for key in found:
        np.testing.assert_allclose(found[key], known[key], rtol=1e-3, atol=1e-3)
    run = fractile.train(RUNS_OF_FORMAT_2[name][0], out=copy_of(stored / name, tmp_path), steps=52, forecast_steps=0)
    assert (run.steps, run.policy.calibration) == (52, None)


@pytest.mark.parametrize(("format", "name"), [(1, "fixture-v0"), (1, "amounts-v0"), (2, "roles-v0")])
def test_a_stored_dataset_holds_what_a_new_import_of_its_table_does(format, name, tmp_path, monkeypatch):
    def content(folder):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
        task = (dataset := Dataset(name)).task(())
        episodes = [episode.rewards for episode in pytest.importorskip("minari").load_dataset(name)]
        return task, jax.tree.leaves((list(dataset.vector_steps(task)), dataset.table.context, episodes))

    task, arrays = content(copy_of(FIXTURES.with_name(f"format-{format}") / "datasets", tmp_path))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "new"))
    import_tables()
    new_task, new_arrays = content(tmp_path / "new")
    assert task == new_task
    for stored, new in zip(arrays, new_arrays, strict=True):
        np.testing.assert_array_equal(stored, new)


def test_a_stored_run_with_continuous_actions_gets_a_fitted_forecaster_when_it_is_extended(tmp_path):
    run = fractile.train(out=copy_of(FIXTURES / "actor", tmp_path), steps=500)
    assert run.policy.calibration.steps == 100 and run.settings["one_step_share"] == 0.25


def test_weights_that_a_stored_run_left_untrained_are_trained_from_its_resumption(tmp_path):
    folder = copy_of(FIXTURES / "parts", tmp_path)
    with pytest.warns(FractileWarning, match="From here on they are trained"):
        fractile.train(agent=OWN, out=folder, steps=52)
    before, after = stored_arrays(FIXTURES / "parts"), stored_arrays(folder)
    assert after["learner-active", "optimizers.values.count"] == before["learner-active", "optimizers.values.count"] + 1
    for moved in (
        after["learner-active", "terms.0.weight"] - 1,
        after["policy-active", "torso.module.weight"] - before["policy-active", "torso.module.weight"],
    ):
        assert 0 < np.abs(moved).max() < 0.1


def test_a_setting_that_is_newer_than_a_run_takes_its_default_and_not_the_recipes(tmp_path):
    folder = copy_of(FIXTURES / "pole", tmp_path)
    stored = tomllib.loads((folder / "config.toml").read_text())
    defaults, recipe = (
        Settings.from_flat({}).flat(),
        fresh_settings({"env": "CartPole-v1"}, "vector", Layers()).settings.flat(),
    )
    newer = [name for name in defaults if stored.get(name) == defaults[name] != recipe[name]]
    assert newer
    (folder / "config.toml").write_text(settings_text({name: stored[name] for name in stored if name not in newer}))
    assert fractile.train(out=folder).settings == RunFolder(FIXTURES / "pole").settings().flat()


def test_a_policy_loads_without_pickle_or_any_environment():
    script = f"""
import pickle, sys
import gymnasium, jax
import fractile.training.storage.load
def refuse(*arguments, **options): raise AssertionError("used")
pickle.load = pickle.loads = pickle.Unpickler = gymnasium.make = refuse
sys.addaudithook(lambda event, _: refuse() if event == "pickle.find_class" else None)
gymnasium.registry.clear()
print(fractile.load({str(FIXTURES / "pole")!r}).act([0.01, -0.2, 0.03, 0.4]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == f"{KNOWN['pole']['active']['action']}\n", result.stderr


def test_a_run_that_ignored_a_mask_method_resumes_and_obeys_it(tmp_path):
    class OnlyLeft(gymnasium.ActionWrapper):
        def action_masks(self):
            return [True, False]

        def action(self, action):
            assert action == 0
            return action

    folder = copy_of(FIXTURES / "prior", tmp_path)
    with pytest.warns(FractileWarning) as caught:
        run = fractile.train(lambda: OnlyLeft(gymnasium.make("CartPole-v1")), out=folder, steps=60)
    assert run.steps == 60 and "began without masks" in str(caught[0].message)
