"""Observation and action spaces, with nothing compiled."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces

from fractile import FractileError
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.observations import ObservationSpec
from fractile.spaces.task import Task


def box(low, high, shape, dtype):
    return spaces.Box(low, high, shape, dtype)


@pytest.mark.parametrize(
    ("space", "kind", "dtype"),
    [
        (box(-np.inf, np.inf, (), np.float64), "number", "float32"),
        (box(0, 255, (8, 8, 3), np.uint8), "number", "uint8"),
        (box(0, 1, (5, 5, 2), np.bool_), "flag", "bool"),
        (box(0, 1, (5, 5, 2), np.uint8), "flag", "uint8"),
        (box(0, 1, (2,), np.float16), "number", "float16"),
        (box(-5, 5, (2,), np.int64), "number", "int32"),
        (box(0, 2**40, (2,), np.int64), "number", "float32"),
        (box(0, 9, (2,), np.uint64), "number", "int32"),
        (spaces.Discrete(3, start=10), "category", "int32"),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), "category", "int32"),
        (spaces.MultiBinary([2, 3]), "flag", "int8"),
    ],
)
def test_a_leaf_is_kept_in_its_own_type_narrowed_to_32_bits(space, kind, dtype):
    spec = ObservationSpec.of(space)
    space.seed(0)
    (array,) = spec.flatten(obs := space.sample())
    assert (spec.leaves[0].kind, array.dtype.name, array.shape) == (kind, dtype, space.shape)
    assert spec.leaves[0].declared == space.dtype.name
    np.testing.assert_allclose(array.astype(float), np.asarray(obs, float), rtol=1e-7)


def test_the_order_of_keys_means_nothing():
    one, other = spaces.Discrete(3), box(0, 9, (2,), np.float32)
    spec = ObservationSpec.of(spaces.Dict(b=one, a=other))
    assert spec == ObservationSpec.of(spaces.Dict(a=other, b=one))
    for obs in ({"b": 2, "a": [4, 5]}, {"a": [4, 5], "b": 2}):
        assert [array.tolist() for array in spec.flatten(obs)] == [[4, 5], 2]


def nested(depth):
    return spaces.Tuple([nested(depth - 1)]) if depth else spaces.Discrete(2)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "no fixed shape"),
        (spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), "no fixed shape"),
        (spaces.Dict(), "0 inputs"),
        (spaces.Discrete(10**9), "1,000,000,000 inputs"),
        (spaces.Discrete(2, start=2**40), "32 bits"),
        (spaces.Tuple([spaces.Discrete(2)] * 1_025), "1,025 arrays"),
        (spaces.Dict({(0, 1): spaces.Discrete(2)}), r"the key \(0, 1\)"),
        (nested(33), "nested more than 32"),
    ],
    ids=range(8),
)
def test_an_observation_space_beyond_the_limits_is_refused(space, message):
    with pytest.raises(FractileError, match=message):
        ObservationSpec.of(space)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"pixels": np.zeros(3, np.uint8)}, r"obs\['pixels'\] has shape \(3,\).*declares \(2,\)"),
        ({"pixel": np.zeros(2, np.uint8)}, r"has no obs\['pixels'\]"),
        (np.zeros(2, np.uint8), r"has no obs\['pixels'\]"),
        ({"pixels": np.array([0.25, 0.5])}, "uint8 cannot hold"),
        ({"pixels": np.array([1, 300])}, "uint8 cannot hold"),
        ({"pixels": [[1], [2, 3]]}, "must be an array of uint8"),
        ({"pixels": "ab"}, "must be an array of uint8"),
    ],
)
def test_an_observation_that_is_not_of_its_space_is_refused(obs, message):
    with pytest.raises(FractileError, match=message):
        ObservationSpec.of(spaces.Dict(pixels=box(0, 255, (2,), np.uint8))).flatten(obs)


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]),
        (spaces.MultiDiscrete([[2], [2]], start=[[5], [-1]]), [[[5], [-1]], [[5], [0]], [[6], [-1]], [[6], [0]]]),
        (spaces.MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
    ],
)
def test_numbers_map_one_to_one_onto_actions(space, actions):
    spec = DiscreteActions.of(space)
    given = [spec.action(number) for number in range(spec.count)]
    assert np.array(given).tolist() == actions
    assert all(space.contains(action) for action in given)
    assert spec.numbers(np.array(actions), len(actions)).tolist() == list(range(len(actions)))


def test_every_form_of_a_mask_over_components_gives_the_same_actions():
    actions, first, second = spaces.MultiDiscrete([2, 3]), np.array([0, 1], np.int8), np.array([1, 0, 1], np.int8)
    wanted = [bool(one and other) for one, other in itertools.product(first, second)]
    for mask in ((first, second), np.concatenate([first, second]), np.outer(first, second), wanted):
        assert DiscreteActions.of(actions).legal(mask).tolist() == wanted
    task = Task.of(spaces.Dict(action_mask=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])), actions)
    assert task.masked
    assert task.legal(task.observations.flatten({"action_mask": (first, second)}), None).tolist() == wanted


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), [1, 0], r"must have shape \(3,\)"),
        (spaces.Discrete(3), [0, 1, 2], "true or 1 where an action is legal"),
        (spaces.Discrete(3), [0, -np.inf, 0], "true or 1 where an action is legal"),
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 1], [1, 0]), "one part per component"),
        (spaces.MultiDiscrete([2, 2]), [1, 0, 0, 1], "ambiguous"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(space, mask, message):
    with pytest.raises(FractileError, match=message):
        DiscreteActions.of(space).legal(mask)
