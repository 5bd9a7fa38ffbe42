"""Inside a user's own program: with threads, forks, global generators, 64 bits, pickles and saved policies."""

import multiprocessing
import pickle
import random
import threading
import warnings

import gymnasium
import jax
import numpy as np
import pytest
from fixtures.make_runs import OWN
from hardy import FIXTURES, TINY, Counter, assert_same_arrays

import fractile
from fractile.cli.main import main
from fractile.errors import FractileError, FractileWarning, warn, without_warnings
from fractile.kernels.inline import inline_device
from fractile.system import cores

OBS = [0.01, -0.2, 0.03, 0.4]


@pytest.fixture(scope="module")
def remembering():
    return fractile.load(FIXTURES.with_name("format-2") / "memory")


def forecast_of(policy):
    actor = policy.actor()
    return actor.act(OBS), actor.act(OBS, reward=1), *actor.forecast([0.1, 0.9])


def test_a_saved_policy_is_the_same_policy(remembering, tmp_path, capsys):
    remembering.save(path := tmp_path / "pole.fractile")
    fractile.load(path).save(path)
    assert forecast_of(fractile.load(path)) == forecast_of(remembering)
    assert fractile.load(path).calibration == remembering.calibration
    assert main(["eval", str(path), "--episodes", "1"]) == 0 and "Mean return" in capsys.readouterr().out

    content = path.read_bytes()
    for damaged in (content[:-9], content[:-9] + b"123456789", b"text"):
        path.write_bytes(damaged)
        with pytest.raises(FractileError, match="not a saved policy, or is damaged"):
            fractile.load(path)
    with pytest.raises(FractileError, match="exists and is not a saved policy"):
        remembering.save(path)
    assert path.read_bytes() == b"text"


def test_a_saved_policy_asks_for_its_own_parts(tmp_path):
    policy = fractile.load(FIXTURES / "parts", agent=OWN)
    policy.save(path := tmp_path / "own.fractile")
    assert fractile.load(path, agent=OWN).q_values(OBS).tolist() == policy.q_values(OBS).tolist()
    with pytest.raises(FractileError, match="torso = Waves"):
        fractile.load(path)


def test_an_actor_pickles_in_the_middle_of_an_episode(remembering):
    actor = remembering.actor()
    actor.act(OBS)
    copy = pickle.loads(pickle.dumps(actor))
    assert (actor.act(OBS, reward=1), copy.act(OBS, reward=1), *copy.forecast([0.1, 0.9]))[1:] == forecast_of(
        remembering
    )[1:]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("is_actor", [False, True])
def test_a_forked_worker_is_refused_and_does_not_hang(remembering, is_actor):
    """The worker may put nothing on the device, as with a GPU."""
    acting, no_device = remembering.actor() if is_actor else remembering, ("jax_transfer_guard", "disallow_explicit")
    with multiprocessing.get_context("fork").Pool(1, jax.config.update, no_device) as pool:
        result = pool.apply_async(acting.act, (OBS,))
        with pytest.raises(FractileError, match="spawn"):
            result.get(30)


def test_64_bit_mode_is_refused_for_training_and_a_policy_answers_in_it(remembering):
    with jax.enable_x64(True):
        with pytest.raises(FractileError, match="jax_enable_x64"):
            fractile.train(Counter, **TINY)
        found = forecast_of(remembering)
    assert found == pytest.approx(forecast_of(remembering), rel=1e-4)


def test_silence_in_one_thread_leaves_the_others_their_warnings():
    with warnings.catch_warnings(record=True, action="always") as caught, without_warnings():
        warn("silenced")
        (thread := threading.Thread(target=warn, args=("heard",))).start()
        thread.join()
    assert [(own.category, str(own.message)) for own in caught] == [(FractileWarning, "heard")]


class Careless(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.normal() + random.random(), *rest


@pytest.mark.filterwarnings("error::fractile.errors.FractileWarning")
def test_a_seed_determines_an_environment_that_draws_from_the_global_generators(tmp_path):
    before, settings = (np.random.get_bit_generator(), random.getstate()), TINY | {"envs": 2, "steps": 400}
    policy = fractile.train(Careless, out=tmp_path / "whole", **settings).policy
    fractile.train(Careless, out=tmp_path / "cut", **settings | {"steps": 202})
    assert_same_arrays(fractile.train(Careless, out=tmp_path / "cut", **settings).folder, tmp_path / "whole")
    first, again, other = (fractile.evaluate(policy, Careless, 4, seed).returns.tolist() for seed in (0, 0, 1))
    assert first == again != other and len(set(first)) == 4
    assert (np.random.get_bit_generator(), random.getstate()) == before


def test_the_pair_from_reset_is_refused_by_name():
    with pytest.raises(FractileError, match=r"obs, info = env.reset"):
        fractile.load(FIXTURES / "pole").act(gymnasium.make("CartPole-v1").reset(seed=0))


@pytest.mark.parametrize(("quota", "count"), [("150000 100000", 2), ("max 100000", 64)])
def test_a_containers_quota_limits_the_cores(quota, count, tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/job\n")
    (tmp_path / "cpu.max").write_text(quota)
    for name, value in {
        "_CGROUPS": tmp_path,
        "_OWN_GROUPS": tmp_path / "own",
        "usable_cores": lambda: range(64),
    }.items():
        monkeypatch.setattr(cores, name, value)
    assert cores.core_count() == count


def test_play_needs_no_private_function_of_jaxlib(monkeypatch):
    monkeypatch.delattr("jaxlib.xla_client.make_cpu_client")
    assert inline_device.__wrapped__() == jax.devices("cpu")[0]
