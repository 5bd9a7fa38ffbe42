"""Masks, values and wrappers in the forms that people's environments have them, from every kind of source."""

import contextlib
import enum
import warnings
from fractions import Fraction
from functools import partial

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from envs.users_envs import ByMethod, Given
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from numpy.testing import assert_array_equal

import fractile
from fractile import FractileError
from fractile.config.settings.run import RunSettings
from fractile.envs.action_names import action_names
from fractile.envs.reading import Reader
from fractile.envs.sources import open_source
from fractile.errors import FractileWarning
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.task import Task


def wrapped_vector(make, mode=AutoresetMode.NEXT_STEP):
    return VectorWrapper(SyncVectorEnv([make, make], autoreset_mode=mode))


SOURCES = {
    "single": lambda make: make,
    "wrapped": lambda make: lambda: gymnasium.wrappers.TimeLimit(make(), 9),
    "sync": lambda make: SyncVectorEnv([make, make]),
    **{mode.value: partial(wrapped_vector, mode=mode) for mode in AutoresetMode},
}


def steps_of(env, steps=2, num_envs=2, **settings):
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(open_source(env, {})))
        vector_env = stack.enter_context(contextlib.closing(source.vector_env(2, RunSettings(**settings))))
        return [vector_env.reset(lambda *_: 0)] + [vector_env.step(np.full(num_envs, 2)) for _ in range(steps)]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("source", [*SOURCES, "async", "workers"])
def test_a_mask_method_is_asked_in_every_state(source):
    env = (
        AsyncVectorEnv([ByMethod] * 2, shared_memory=False)
        if source == "async"
        else SOURCES.get(source, SOURCES["single"])(ByMethod)
    )
    first, second, last = steps_of(env, workers=source == "workers")
    assert [step.mask[0].tolist() for step in (first, second)] == [[False, True, True], [True, False, True]]
    assert last.mask[0].tolist() == ([True, True, False] if source in ("NextStep", "async") else [False, True, True])


@pytest.mark.parametrize(
    "mask",
    [
        [np.array([1, 0]), np.array([1, 0])],
        ([1, 0], [1, 0]),
        {"_index_0": [1, 0], "_index_1": [1, 0]},
        np.array([[1, 0], [0, 0]]),
        [[1, 0], [0, 0]],
    ],
    ids=["list of parts", "tuple", "Minari's tuple", "table", "lists that are a table"],
)
def test_each_form_of_a_mask_for_two_switches(mask):
    actions = DiscreteActions.of(spaces.MultiDiscrete([2, 2]))
    if isinstance(mask, list) and isinstance(mask[0], list):
        with pytest.raises(FractileError, match="ambiguous"):
            actions.legal(mask)
    else:
        assert actions.legal(mask).tolist() == [True, False, False, False]


def test_lists_are_parts_or_a_table_by_their_lengths_and_a_batch_is_a_list_of_masks():
    actions, expected = DiscreteActions.of(spaces.MultiDiscrete([2, 3])), [False] * 3 + [True, False, True]
    forms = [[[0, 1], [1, 0, 1]], [[0, 0, 0], [1, 0, 1]], [0, 1, 1, 0, 1]]
    assert [actions.legal(form).tolist() for form in forms] == actions.legal(forms, (3,)).tolist() == [expected] * 3


def test_the_method_joins_its_components_masks_as_sb3_contrib_has_it():
    reader = Reader(Task.of(spaces.Discrete(1), spaces.MultiBinary(2), True))
    assert reader.legal((), {}, False, lambda: [True, False, True, True]).tolist() == [True, True, False, False]


class Tensor:
    """As PyTorch's with a gradient."""

    requires_grad = True

    def __array__(self, *_, **__):
        raise RuntimeError("detach it first")

    def tolist(self):
        return [0.5]


@pytest.mark.parametrize(
    "reward", [np.array([0.5]), [[0.5]], jnp.float32(0.5), np.float16(0.5), Fraction(1, 2), Tensor()]
)
def test_a_reward_is_one_number_of_any_library(reward):
    assert steps_of(partial(Given, reward=reward), 1)[1].reward.tolist() == [0.5, 0.5]


class Pure:
    observation_space = spaces.Dict(level=spaces.Box(0, 255, (), np.uint8), kind=spaces.Discrete(3))
    action_space = spaces.Discrete(3)

    def __init__(self, **given):
        self.given = given

    def reset(self, key):
        return 0, fractile.TimeStep({"level": 0, "kind": 0}, mask=self.given.get("mask"))

    def step(self, state, action, key):
        return state, fractile.TimeStep(**{"obs": {"level": 3.0, "kind": 1.0}, "terminated": True} | self.given)


class Columns(VectorWrapper):
    def __init__(self, **given):
        super().__init__(SyncVectorEnv([Given, Given]))
        self.given = given

    def step(self, actions):
        usual = dict(zip(("obs", "reward", "terminated", "truncated", "info"), self.env.step(actions)))
        return tuple((usual | {name: np.array([value] * 2) for name, value in self.given.items()}).values())


@pytest.mark.parametrize(
    "source", [lambda **given: partial(Given, **given), Columns, Pure], ids=["single", "vector", "jax"]
)
def test_every_source_treats_rewards_and_flags_alike(source):
    step = steps_of(source(reward=[2], terminated=np.array([1])), 1)[1]
    assert (step.reward.tolist(), step.terminal.tolist()) == ([2, 2], [True, True])
    for given, words in (
        ({"reward": [1.0, 2.0]}, "A reward must be one number"),
        ({"reward": 1j}, "A reward must be one number"),
        ({"terminated": [True, False]}, "terminated must be true or false"),
        ({"truncated": {"agent": False}}, "truncated must be true or false"),
    ):
        with pytest.raises(FractileError, match=words):
            steps_of(source(**given), 1)


TINY = {
    "steps": 8,
    "warmup_steps": 8,
    "envs": 1,
    "hidden": (),
    "replay_capacity": 16,
    "progress": False,
    "eval_episodes": 0,
}


@pytest.mark.filterwarnings("ignore:This run ends before")
@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"obs": {"level": 0.5, "kind": 0}}, r"obs\['level'\] has a value that uint8 cannot hold"),
        ({"obs": {"level": 0, "kind": 3}}, r"obs\['kind'\] is outside its space"),
        ({"mask": np.array([0, -np.inf, 0])}, "holds true or 1"),
    ],
)
def test_a_jax_environments_values_are_checked_in_training_and_evaluation(given, words):
    with pytest.raises(FractileError, match=words):
        fractile.train(Pure(**given), **TINY)
    policy = fractile.train(Pure(), **TINY).policy  # Whole numbers in floats are fine.
    with pytest.raises(FractileError, match=words):
        fractile.evaluate(policy, Pure(**given, terminated=False), 1)


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (spaces.Box(-1, 1, ()), np.nan, r"obs\['momentum'\] holds a NaN"),
        (spaces.Discrete(5), 5, r"obs\['momentum'\] is outside its space, which has 5 values from 0"),
        (spaces.Box(-1, 1, ()), 1e30, r"diverged.*obs\['momentum'\] reached 1e\+30"),
        (spaces.Text(8), "a", r"obs\['momentum'\].*--ignore-obs momentum,"),
    ],
)
def test_a_refusal_names_the_key_at_fault(space, value, words):
    attributes = {"observation_space": spaces.Dict(momentum=space, price=spaces.Box(-1, 1, ()))}
    env = Given(attributes=attributes, first={"price": 0, "momentum": 0}, obs={"price": 0, "momentum": value})
    with pytest.raises(FractileError, match=words) as refusal:
        fractile.train(
            env, **TINY | {"warmup_steps": 4, "normalize_observations": False, "batch_size": 8, "steps_per_update": 2}
        )
    assert "learning_rate" not in str(refusal.value)


RANDOM = np.random.default_rng(0).random(300)


@pytest.mark.parametrize(
    ("values", "flattened"),
    [
        (1.7e9 + 30 * (RANDOM < 0.5), True),
        (1.7e9 + 3e7 * (np.arange(300) // 100) + np.arange(300), True),
        (48.8566 + 1e-5 * RANDOM, True),
        (1.7e9 * RANDOM, False),
        (1 + 1e-16 * np.arange(300), False),
        (5 * (1 - 0.8 ** np.arange(300)), False),
        (np.full(300, 1.7e9 + 1), False),
    ],
    ids=["clock", "clock with far starts", "latitude", "large and spread", "noise", "settling", "constant"],
)
def test_numbers_that_float32_merges_are_warned_of_once(values, flattened):
    for batch in ((), (150,)):  # As from an environment, and from a dataset.
        reader = Reader(Task.of(spaces.Dict(time=spaces.Box(0, np.inf, (), np.float64)), spaces.Discrete(2)))
        with warnings.catch_warnings(record=True, action="always") as caught:
            for value in values.reshape(-1, *batch):
                reader.obs({"time": value}, batch)
        assert [str(warning.message)[:34] for warning in caught] == ["obs['time'] changes by too little "] * flattened


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=-1)]),
        spaces.Dict(arm=spaces.MultiDiscrete([2, 2]), rest=spaces.Tuple([spaces.MultiBinary(1), spaces.Discrete(2)])),
    ],
    ids=["tuple", "nested"],
)
def test_composite_actions_reach_the_environment_in_its_own_form(space):
    task = Task.of(spaces.Discrete(3), space)
    actions, numbers = Task.from_json(task.to_json()).actions, np.arange(task.actions.count)
    assert actions == task.actions and all(space.contains(actions.action(number)) for number in numbers)
    assert gymnasium.vector.utils.batch_space(space, len(numbers)).contains(actions.actions(numbers))
    assert_array_equal(actions.numbers(actions.actions(numbers), len(numbers)), numbers)
    vector = wrapped_vector(partial(Given, attributes={"action_space": space}))
    steps_of(vector, 1)
    assert repr(vector.unwrapped.envs[0].taken[0]) == repr(actions.action(2))


@pytest.mark.parametrize("source", [*SOURCES, "workers"])
def test_an_episodes_last_info_gives_the_logged_figures(source):
    make = partial(Given, info={"is_success": True, "costs": {"fuel": np.float32(2)}, "note": "text"})
    env = SOURCES.get(source, SOURCES["single"])(make)
    _, first, last = steps_of(env, info_keys=("costs.fuel", "absent"), workers=2 * (source == "workers"))
    assert first.infos is None
    assert_array_equal(last.infos, [[2, np.nan, 1]] * 2)
    with pytest.raises(FractileError, match="info_keys has note"):
        steps_of(make, info_keys=("note",))


@pytest.mark.parametrize(
    "attributes",
    [
        {"action_names": ["sell", "hold", "buy"]},
        {"get_action_meanings": lambda: ["sell", "hold", "buy"]},
        {"actions": enum.IntEnum("Actions", ["sell", "hold", "buy"], start=0)},
        {"action_type": type("Type", (), {"actions": {0: "sell", 1: "hold", 2: "buy"}})},
    ],
)
def test_actions_have_the_names_that_the_environment_or_the_user_gives(attributes):
    def names(wrapper, **settings):
        task = open_source(wrapper(Given(attributes=attributes)), {}).task(RunSettings())
        return action_names(RunSettings(**settings), Task.from_json(task.to_json()).actions)

    assert names(gymnasium.Wrapper) == ["sell (0)", "hold (1)", "buy (2)"]
    assert names(gymnasium.Wrapper, action_names=("a", "b", "c")) == ["a (0)", "b (1)", "c (2)"]
    assert names(gymnasium.ActionWrapper) == ["0", "1", "2"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reset_that_an_async_vector_environment_still_owes_is_no_step():
    with contextlib.closing(AsyncVectorEnv([Given], shared_memory=False)) as env:
        for steps in (2, 3):
            vector_steps = steps_of(env, steps, num_envs=1)[1:]
            assert [step.reward[0] for step in vector_steps if step.stepped[0]] == [1, 1]


def test_a_reset_without_options_is_named_where_a_wrapper_would_pass_them():
    class HalfPorted(Given):
        def reset(self, seed=None):
            return super().reset()

    assert len(steps_of(HalfPorted)) == 3
    with pytest.raises(FractileError, match="must take a seed and options"):
        steps_of(gymnasium.wrappers.TimeLimit(HalfPorted(), 9))


class Rig(Given):
    copies = tries = 0

    def __init__(self):
        Rig.tries += 1
        if Rig.copies:
            raise RuntimeError("the rig is in use")
        Rig.copies += 1
        super().__init__()

    def close(self):
        Rig.copies -= 1


@pytest.mark.filterwarnings("ignore:This run ends before")
def test_a_simulator_that_exists_once_trains_and_is_evaluated_with_one_copy():
    fractile.train(Rig, **TINY)
    assert (Rig.tries, Rig.copies) == (1, 0)
    with pytest.warns(FractileWarning, match="a second cannot be made .RuntimeError: the rig is in use"):
        run = fractile.train(Rig, **TINY | {"envs": None, "eval_episodes": 2})
    assert (
        run.settings["envs"] == 1 and run.metrics[-1]["eval/return"] == fractile.evaluate(run.policy, Rig, 3).mean == 2
    )
    with pytest.raises(FractileError, match="Set envs = 1"):
        fractile.train(Rig, **TINY | {"envs": 2})
    assert Rig.copies == 0


def test_an_atari_game_leaves_other_vector_environments_their_autoreset_mode():
    pytest.importorskip("ale_py")
    before = dict(gymnasium.vector.VectorEnv.metadata)
    open_source("ALE/Pong-v5", {}).task(RunSettings())
    assert gymnasium.vector.VectorEnv.metadata == before
