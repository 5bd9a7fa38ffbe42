import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny_agents import episode, tabular_task

from fractile.maths.schedules import Linear
from fractile.replay import sum_tree
from fractile.replay.replay import Replay
from fractile.replay.ring import Ring
from fractile.replay.samplers import Priorities, Prioritized
from fractile.spaces.stacking import Stacking

ALMOST_ONE = np.nextafter(np.float32(1), np.float32(0))


def test_the_tree_does_not_drift_over_twelve_orders_of_magnitude_and_repeated_leaves():
    rng = np.random.default_rng(0)
    leaves, values = rng.integers(3, 290, (3_125, 32)), 10 ** rng.uniform(-6, 6, (3_125, 32))
    values[-100:] = 10 ** rng.uniform(-6, -5, (100, 32))  # Any error left by the large values would now dominate.

    def run(updates):
        tree = sum_tree.built(jax.numpy.zeros(300))
        tree = jax.lax.scan(lambda tree, update: (sum_tree.updated(tree, *update), None), tree, updates)[0]
        return tree, sum_tree.built(tree[0]), sum_tree.total(tree), sum_tree.find(tree, np.float32([0, ALMOST_ONE]))

    tree, rebuilt, total, ends = jax.device_get(jax.jit(run)((leaves, values)))
    assert tree[0].max() < 1e-5
    assert_allclose(total, tree[0].sum(dtype=float), rtol=1e-6)
    assert ends.tolist() == [3, 289]
    for level, expected in zip(tree, rebuilt, strict=True):
        assert_array_equal(level, expected)


def test_rounding_never_leads_to_an_empty_leaf():
    rng = np.random.default_rng(0)
    find = jax.jit(lambda leaves, shares: sum_tree.find(sum_tree.built(leaves), shares))
    for _ in range(100):
        leaves = np.float32(10 ** rng.uniform(-6, 6, 300) * (rng.random(300) < 0.1))
        edges = np.float32(leaves.cumsum(dtype=float) / leaves.sum(dtype=float))
        shares = np.clip([*edges, *np.nextafter(edges, np.float32(0)), 0], 0, ALMOST_ONE).astype(np.float32)
        assert (leaves[np.asarray(find(leaves, shares))] > 0).all()


@pytest.mark.parametrize("capacity", [1, 5, 16, 17, 1_000])
def test_each_leaf_is_drawn_in_proportion_to_its_priority(capacity):
    leaves = np.random.default_rng(0).integers(1, 9, capacity)
    shares = (np.arange(leaves.sum()) + 0.5) / leaves.sum()
    found = jax.jit(lambda leaves, shares: sum_tree.find(sum_tree.built(leaves), shares))(np.float32(leaves), shares)
    assert_array_equal(np.bincount(found), leaves)


def test_empty_slots_are_never_drawn_and_do_not_spoil_the_importance_weights():
    def sample(leaves, importance):
        return Prioritized(1, 0, Linear(0, 1, 1)).sample(
            Priorities(sum_tree.built(leaves), 3.0), None, jax.random.key(0), 8_000, importance
        )

    for importance in (1.0, 0.5):
        slots, weights = jax.device_get(jax.jit(sample)(np.float32([0, 1, 0, 3]), importance))
        assert set(slots) == {1, 3}
        assert_allclose(np.mean(slots == 3), 0.75, atol=0.015)
        assert_allclose(weights, np.where(slots == 1, 1, 3**-importance), rtol=1e-6)


@pytest.mark.parametrize(
    ("sampler", "losses", "expected"),
    [
        (Prioritized(1), [2.7, 0.5], [2.7, 0.5, 2.7]),
        (Prioritized(0.5), [-4, 9], [2, 3, 3]),
        (Prioritized(0.5, new_loss=0.25), [4, 9], [2, 3, 0.5]),
        (Prioritized(1), [np.nan, 2], [1, 2, 2]),
    ],
    ids=["largest so far", "exponent", "fixed", "not a number"],
)
def test_priorities_of_old_and_new_transitions(sampler, losses, expected):
    replay, vector_steps = (
        Replay(Ring(tabular_task(4, 2), Stacking(), 1, 8), sampler),
        episode(range(4), [0] * 3, "truncated"),
    )

    def add(state, step):
        return replay.add(state, step, np.int32([0]), np.int32([0])), None

    def run(losses):
        state = jax.lax.scan(add, replay.init(), jax.tree.map(lambda array: array[:3], vector_steps))[0]
        state = replay.reprioritized(state, np.int32([0, 1]), losses)
        return add(state, jax.tree.map(lambda array: array[3], vector_steps))[0].sampler.tree[0]

    assert_allclose(np.trim_zeros(np.asarray(jax.jit(run)(np.float32(losses)))), expected, rtol=1e-6)
