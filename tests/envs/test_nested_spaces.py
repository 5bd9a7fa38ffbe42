"""Random nested spaces go through store, sample, save and act, and awkward ones are learned."""

import json
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hardy import TINY, Sampled, stored_arrays

import fractile
from fractile.envs.serial import SerialEnvs
from fractile.replay.readers import NStepReader
from fractile.replay.replay import Replay
from fractile.replay.ring import Ring
from fractile.seeds import derived_seed
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task

BOXES = [(-np.inf, np.inf, "float64"), (-1, 1, "float32"), (0, 255, "uint8"), (0, 1, "bool"), (-9, 9, "int64")]
BOXES += [(-1, 1, "float16"), (0, 999, "uint16")]
SHAPES = [(), (1,), (3,), (2, 3), (6, 6, 2), (2, 5, 7), (1, 2, 1, 2)]


def random_space(generator, depth):
    """A Tuple or a Dict at the top, and any space below."""

    def pick(options):
        return options[generator.integers(len(options))]

    if depth:
        children = [random_space(generator, generator.integers(depth)) for _ in range(generator.integers(2, 4))]
        keys = generator.permutation(["b", "a.b", "ü", "0"]).tolist()
        return pick([spaces.Tuple(children), spaces.Dict(list(zip(keys, children)))])
    low, high, dtype = pick(BOXES)
    sizes = generator.integers(1, 5, pick(SHAPES[1:4]))
    boxes = [spaces.Box(low, high, pick(SHAPES), np.dtype(dtype).type)] * 3
    discrete = spaces.Discrete(generator.integers(1, 6), start=generator.integers(-9, 9))
    return pick([*boxes, discrete, spaces.MultiDiscrete(sizes, start=sizes - 3), spaces.MultiBinary(pick(SHAPES[1:]))])


def numbers(obs):
    """All of an observation as one list, by a route that shares nothing with the library's."""
    if isinstance(obs, dict | tuple):
        return [
            number
            for key in (sorted(obs) if isinstance(obs, dict) else range(len(obs)))
            for number in numbers(obs[key])
        ]
    return np.asarray(obs, np.float32).ravel().tolist()


@pytest.mark.parametrize("seed", range(100))
def test_a_task_survives_json_and_flattens_every_number(seed):
    space = random_space(np.random.default_rng(seed), 4)
    space.seed(seed)
    task, obs = Task.of(space, spaces.Discrete(2)), space.sample()
    assert Task.from_json(json.loads(json.dumps(task.to_json()))) == task
    assert numbers(task.observations.flatten(obs)) == numbers(obs)


@pytest.mark.parametrize("seed", range(8))
def test_sampled_stacks_are_the_ones_that_the_environment_showed(seed):
    generator = np.random.default_rng(seed)
    env, frames = Sampled(random_space(generator, 3)), int(generator.integers(1, 4))
    task = Task.of(env.observation_space, env.action_space)
    vector_env, replay, zero = (
        SerialEnvs([env], task),
        Replay(Ring(task, Stacking(frames), 1, 16)),
        np.zeros(1, np.int32),
    )
    vector_steps = [vector_env.reset(partial(derived_seed, seed))] + [
        vector_env.step(zero)._replace(infos=None) for _ in range(6)
    ]

    @jax.jit
    def sampled(vector_steps):
        state, _ = jax.lax.scan(
            lambda state, vector_step: (replay.add(state, vector_step, zero, zero), None), replay.init(), vector_steps
        )
        return replay.batch(state, NStepReader(0.9), *replay.sample(state, jax.random.key(0), 64, 1.0))

    batch = jax.device_get(sampled(jax.tree.map(lambda *arrays: np.stack(arrays), *vector_steps)))

    def found(stacks, row):
        return tuple(numbers(tuple(tuple(leaf[row, frame] for leaf in stacks) for frame in range(frames))))

    def shown(episode, step):
        return tuple(numbers(tuple(episode[max(0, step - back)] for back in reversed(range(frames)))))

    assert {(found(batch.obs, row), found(batch.next_obs, row)) for row in range(64)} == {
        (shown(episode, step), shown(episode, step + 1)) for episode in env.episodes[:2] for step in range(3)
    }


@pytest.mark.parametrize(("seed", "actions"), [(0, spaces.MultiBinary(2)), (1, spaces.Discrete(3, start=5))])
def test_a_random_space_trains_saves_loads_and_acts(seed, actions, tmp_path):
    space = random_space(np.random.default_rng(seed), 3)
    env = Sampled(space, actions)
    run = fractile.train(env, out=tmp_path, **TINY | {"steps": 30, "normalize_observations": True, "filters": (2,)})
    shown = [obs for episode in env.episodes[1:] for obs in episode]  # The first reset only inspects.
    arrays = stored_arrays(tmp_path)
    columns = [
        arrays["replay-active-0", f"obs.{index}"] for index in range(len(run.policy._record.task.observations.leaves))
    ]
    assert [numbers(slot) for slot in zip(*columns)] == [numbers(obs) for obs in shown]

    policy, some = fractile.load(tmp_path), shown[:3]
    values = policy.q_values(some)
    np.testing.assert_array_equal(values, run.policy.q_values(some))
    np.testing.assert_array_equal(values, policy.q_values(concatenate(space, some, create_empty_array(space, 3))))
    assert len(np.unique(values, axis=0)) == 3
    action = policy.act(some[0])
    assert actions.contains(action)
    np.testing.assert_array_equal(action, policy._record.task.actions.action(values[0].argmax()))


LEARNING = TINY | {"steps": 1_000, "hidden": (16,), "batch_size": 16, "steps_per_update": 2, "learning_rate": 1e-2}


class Paying(Sampled):
    def __init__(self, observation_space, action_space, paying):
        super().__init__(observation_space, action_space, length=1)
        self.paying = paying

    def reward(self, action):
        return float(np.array_equal(action, self.paying(self.episodes[-1][0])))


def test_spaces_that_do_not_start_at_zero_are_learned(tmp_path):
    env = Paying(spaces.Discrete(3, start=10), spaces.Discrete(3, start=-1), lambda obs: obs - 11)
    run = fractile.train(env, out=tmp_path, **LEARNING)
    assert run.policy.act([10, 11, 12]).tolist() == [-1, 0, 1]
    policy = fractile.load(tmp_path)
    assert policy.act(10) == -1
    for wrong, message in ((0, "outside its space"), (10.5, "cannot hold")):
        with pytest.raises(fractile.FractileError, match=message):
            policy.act(wrong)


def test_a_paying_pair_is_learned_from_an_image_a_vector_and_a_table():
    inner = spaces.Dict(vector=spaces.Box(-1, 1, (3,)), table=spaces.MultiDiscrete([[2, 3], [4, 5]]))
    space = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 3), np.uint8), inner=inner)
    env = Paying(space, spaces.MultiDiscrete([2, 3]), lambda _: [1, 2])
    policy = fractile.train(env, **LEARNING | {"filters": (2,)}).policy
    obs = space.sample()
    assert policy.act(obs).tolist() == [1, 2]
    reordered = {"inner": dict(reversed(obs["inner"].items())), "image": obs["image"]}
    np.testing.assert_array_equal(policy.q_values(obs), policy.q_values(reordered))


def test_blackjack_trains_unwrapped_and_a_batch_is_never_misread():
    policy = fractile.train("Blackjack-v1", **LEARNING | {"steps": 4_000, "envs": 4, "learning_rate": 3e-3}).policy
    hands = [(20, 5, 0), (21, 10, 0), (20, 10, 0)]
    assert policy.act(hands).tolist() == policy.act(tuple(np.array(hands).T)).tolist() == [0, 0, 0]
    for ambiguous in (np.array(hands), [list(hand) for hand in hands]):
        with pytest.raises(fractile.FractileError, match="list of tuples"):
            policy.act(ambiguous)
