"""Host environments, however they are given and however they reset, yield the same transitions."""

import contextlib
import os
import signal
import sys
from functools import cache, partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from hardy import Counter, Faulty

from fractile import FractileError
from fractile.config.settings.run import RunSettings
from fractile.envs import replayable_env
from fractile.envs.sources import open_source
from fractile.replay.readers import NStepReader
from fractile.replay.replay import Replay
from fractile.replay.ring import Ring
from fractile.seeds import derived_seed
from fractile.spaces.stacking import Stacking

SEEDS = partial(derived_seed, 7)


@contextlib.contextmanager
def vector_env_of(env, num_envs=1, **settings):
    with (
        contextlib.closing(open_source(env, {})) as source,
        contextlib.closing(source.vector_env(num_envs, RunSettings(**settings))) as vector_env,
    ):
        yield vector_env


def played(vector_env, count, vector_step=None):
    """Takes the first legal action, or alternates where there are no masks."""
    vector_steps = [vector_step or vector_env.reset(SEEDS)]
    for step in range(count):
        mask = vector_steps[-1].mask
        vector_steps.append(
            vector_env.step(np.full(vector_env.num_envs, step % 2) if mask is None else mask.argmax(axis=1))
        )
    return vector_steps


def assert_same(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@cache
def replay_of(task):
    replay = Replay(Ring(task, Stacking(), 2, 128))

    def sampled(state):
        return replay.batch(state, NStepReader(0.5), *replay.sample(state, jax.random.key(0), 1_024, 1.0))

    return jax.jit(replay.init), jax.jit(replay.add), jax.jit(sampled)


def stored(task, vector_steps):
    """The distinct transitions that a replay gives back, as (obs, next obs, discount, legal next action)."""
    init, add, sampled = replay_of(task)
    state, actions = init(), np.zeros(2, np.int32)
    for step in vector_steps:
        state = add(state, step, actions, actions)
    batch = jax.device_get(sampled(state))
    parts = batch.obs[0].ravel(), batch.next_obs[0].ravel(), batch.discount, batch.next_mask.argmax(axis=1)
    return set(zip(*(part.tolist() for part in parts))), int(np.sum(state.cursor.transitions))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "wrapped", "async"])
def test_every_autoreset_mode_stores_true_transitions_from_a_reused_buffer(kind, mode, nested):
    makers = [partial(Counter, 3, nested, masked=True), partial(Counter, 5, nested, masked=True, terminates=True)]
    vector = (AsyncVectorEnv if kind == "async" else SyncVectorEnv)(makers, autoreset_mode=mode)
    with (
        contextlib.closing(vector),
        vector_env_of(VectorWrapper(vector) if kind == "wrapped" else vector) as vector_env,
    ):
        vector_steps = played(vector_env, 24)
    transitions, count = stored(vector_env.task, vector_steps)
    assert transitions == {(obs, obs + 1, 0.5 if obs < 4 else 0, (obs + 1) % 2) for obs in range(5)}
    steps = sum(int(step.stepped.sum()) for step in vector_steps)
    resets_take_a_step = mode == AutoresetMode.NEXT_STEP and kind != "sync"
    assert count == steps == (24 * 3 // 4 + 24 * 5 // 6 if resets_take_a_step else 48)
    assert steps == sum(step.reward.sum() for step in vector_steps)


def test_the_users_vector_environment_is_left_as_it_was():
    vector = SyncVectorEnv([Counter] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    members = list(vector.envs)
    with vector_env_of(VectorWrapper(vector)) as vector_env:
        played(vector_env, 4)
    assert vector.envs == members
    assert not any(member.closed for member in members)


def test_a_native_vector_environment_plays_but_cannot_be_restored():
    with vector_env_of(gymnasium.make_vec("CartPole-v1", 3)) as vector_env:
        vector_steps = played(vector_env, 150)
        assert not vector_env.restore(vector_env.snapshot(), SEEDS)
    assert any(step.ended.any() for step in vector_steps)
    for before, step in zip(vector_steps, vector_steps[1:]):  # noqa: RUF007
        assert step.restarted.tolist() == before.ended.tolist() == (~step.stepped).tolist()


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", "Blackjack-v1", "FrozenLake-v1"])
def test_a_restored_bank_goes_on_as_the_first_would_have(env):
    with vector_env_of(env, 3) as first, vector_env_of(env, 3) as second:
        last = played(first, 230)[-1]
        assert second.restore(first.snapshot(), SEEDS)
        assert_same(played(first, 230, last), played(second, 230, last))


class Unseeded(Counter):
    """Its episodes differ only in their first observation, which its seed does not determine."""

    resets = 0

    def reset(self, *, seed=None, options=None):
        Unseeded.resets += 1
        return super().reset(seed=seed)[0] + Unseeded.resets, {}


def refusing(*result):
    raise ValueError("not now")


@pytest.mark.parametrize(
    ("make", "again"), [(Unseeded, Unseeded), (Counter, partial(Counter, 2)), (Counter, partial(Faulty, refusing, 1))]
)
def test_an_episode_that_takes_another_course_is_not_restored(make, again):
    with vector_env_of(make) as first, vector_env_of(again) as second:
        played(first, 2)
        assert not second.restore(first.snapshot(), SEEDS)


def test_the_record_of_an_endless_episode_stops_growing(monkeypatch):
    monkeypatch.setattr(replayable_env, "MAX_RECORDED_STEPS", 10)
    with vector_env_of(Counter(length=-1)) as vector_env:
        played(vector_env, 50)
        assert len(vector_env.snapshot()["actions"]) == 10
        assert not vector_env.restore(vector_env.snapshot(), SEEDS)


@pytest.mark.parametrize("reward", [np.float64(2), np.int8(2), np.array(2.0), np.array([2]), 2])
def test_a_reward_may_be_any_kind_of_number(reward):
    with vector_env_of(Faulty(lambda obs, _, *rest: (obs, reward, np.bool_(False), 0, {}), at=1)) as vector_env:
        assert played(vector_env, 1)[-1].reward.tolist() == [2]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda obs, reward, *rest: (obs, reward, False, {}), "must return .obs, reward, terminated, truncated, info"),
        (lambda obs, reward, *rest: (obs, reward, False, False, None), "info is a dict"),
        (lambda obs, reward, *rest: (obs, None, *rest), "reward must be one number"),
        (lambda obs, reward, *rest: (obs, np.ones(2), *rest), "reward must be one number"),
        (lambda obs, *rest: (np.zeros(2), *rest), r"has shape \(2,\)"),
        (lambda *result: (*result[:4], {"action_mask": [1, 1]}), "only at times"),
    ],
)
def test_a_step_that_breaks_the_contract_is_named(fault, message):
    with vector_env_of(Faulty(fault, at=2)) as vector_env, pytest.raises(FractileError, match=message):
        played(vector_env, 2)


def test_workers_give_the_same_steps_and_snapshots_as_one_process():
    with vector_env_of("Taxi-v4", 3) as here, vector_env_of("Taxi-v4", 3, workers=2) as there:
        vector_steps = played(here, 210)
        assert_same(vector_steps, played(there, 210))
        assert_same(here.snapshot(), there.snapshot())
        for process in there._processes:  # As a scheduler does before it ends a job.
            process.send_signal(signal.SIGTERM)
        played(there, 5)
        assert there.restore(here.snapshot(), SEEDS)
        assert_same(played(here, 20, vector_steps[-1]), played(there, 20, vector_steps[-1]))
    assert [process.returncode for process in there._processes] == [0, 0]


def test_a_worker_may_print_and_its_bug_keeps_its_traceback(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from the current folder')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [path for path in sys.path if path])

    def divide_by_zero(*result):
        print("chatter", flush=True)
        return 1 / 0

    with vector_env_of(lambda: Faulty(divide_by_zero, at=2), workers=1) as vector_env:
        played(vector_env, 1)
        with pytest.raises(RuntimeError, match=r"(?s)in divide_by_zero.*ZeroDivisionError"):
            played(vector_env, 1)


def test_a_worker_that_dies_is_reported():
    with (
        vector_env_of(lambda: Faulty(lambda *_: os._exit(1), at=1), workers=1) as vector_env,
        pytest.raises(RuntimeError, match="worker process died"),
    ):
        played(vector_env, 1)


def test_what_a_function_made_is_closed_and_nothing_is_made_in_vain():
    made = []

    def make():
        made.append(Counter())
        return made[-1]

    with vector_env_of(make, 3):
        assert [env.closed for env in made] == [False] * 3
    assert [env.closed for env in made] == [True] * 3


def test_a_function_that_makes_vector_environments_gives_each_bank_its_own():
    with contextlib.closing(open_source(lambda: SyncVectorEnv([Counter] * 2), {})) as source:
        one, other = (source.vector_env(2, RunSettings()) for _ in range(2))
        assert (source.lone, source.fixed_num_envs) == (None, 2)
        assert not set(one.envs) & set(other.envs)
    assert all(env.closed for env in (*one.envs, *other.envs))


def test_a_function_that_always_returns_one_object_counts_as_that_object():
    env = Counter()
    source = open_source(lambda: gymnasium.Wrapper(env), {})
    source.close()
    assert (source.lone, source.fixed_num_envs, env.closed) == (env, 1, False)


def test_arguments_reach_the_constructor_of_an_id_and_a_function():
    lake = open_source("FrozenLake-v1", {"map_name": "8x8", "max_episode_steps": 5})
    assert lake.spaces(RunSettings())[0].n == 64
    assert open_source(Counter, {"masked": True}).task(RunSettings()).masked


class OldGym:
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self): ...

    def step(self, action): ...


def changed(**attributes):
    env = Counter()
    vars(env).update(attributes)
    return env


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (42, {}, "must be an id"),
        (lambda: None, {}, "not NoneType"),
        (OldGym(), {}, "subclass of gymnasium.Env"),
        (gymnasium.Env(), {}, "must set observation_space and action_space"),
        (changed(reset=lambda seed: np.zeros(1)), {}, r"reset must return \(obs, info\)"),
        (changed(obs=np.zeros(3)), {}, r"obs has shape \(3,\)"),
        (changed(info=lambda: {"action_mask": [1, 1, 1]}), {}, r"mask has shape \(3,\)"),
        (Counter, {"lenght": 3}, "Did you mean length"),
        (Counter(), {"length": 3}, "takes none"),
    ],
)
def test_a_wrong_environment_is_refused_when_it_is_opened(env, kwargs, message):
    with pytest.raises(FractileError, match=message):
        open_source(env, kwargs).task(RunSettings())
