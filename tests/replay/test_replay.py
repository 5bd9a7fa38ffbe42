"""The replay against plain lists. After every write, each sampler gives all the live transitions and no others."""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from replay_oracle import EVENTS, TASK, Oracle, Transition, action_of, leaves_of, mask_of
from tiny_agents import agent_for

from fractile.replay.readers import NStepReader
from fractile.replay.replay import Replay
from fractile.replay.ring import Ring
from fractile.replay.samplers import Prioritized, Uniform
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task

DRAWS = 600


class Layout(NamedTuple):
    num_envs: int
    capacity: int
    stack: int = 1
    padding: str = "repeat"
    n_step: int = 1
    prioritized: bool = False
    clip_rewards: bool = False


ONE_STEP, THREE_STEPS = Layout(2, 16), Layout(1, 7, n_step=3)
STACKED = Layout(1, 10, stack=4, padding="zeros", n_step=3)
STACKED_BY_PRIORITY = Layout(1, 10, stack=4, padding="repeat", n_step=3, prioritized=True)
LAYOUTS = [
    ONE_STEP,
    THREE_STEPS,
    STACKED,
    STACKED_BY_PRIORITY,
    Layout(3, 26, stack=2, n_step=5, clip_rewards=True),
    Layout(3, 20, stack=3, padding="zeros", n_step=2, prioritized=True),
    Layout(2, 1, n_step=9, prioritized=True),  # The smallest ring, with a window longer than it.
]


@cache
def compiled(layout):
    window = NStepReader(0.5, layout.n_step, layout.clip_rewards, "return")
    ring = Ring(TASK, Stacking(layout.stack, layout.padding == "zeros"), layout.num_envs, layout.capacity)
    replay = Replay(ring, Prioritized(0.5) if layout.prioritized else Uniform(), (window,))

    def add_and_sample(state, seed, *step):
        state = replay.add(state, *step)
        slots, weights = replay.sample(state, jax.random.key(seed), DRAWS, 1.0)
        held = replay.transitions(state).holds(jax.numpy.arange(-2, ring.slots + 2))
        return state, slots, replay.batch(state, window, slots, weights), held

    return ring, window, jax.jit(replay.init), jax.jit(add_and_sample), jax.jit(replay.reprioritized)


def played(layout, script):
    """Checks the replay after each row of (event, reward) for each env. Yields each vector step and the transitions."""
    ring, window, init, add_and_sample, reprioritized = compiled(layout)
    oracle, state, rng = Oracle(ring, window), init(), np.random.default_rng(0)
    for index, row in enumerate([[("restart", 0)] * layout.num_envs, *script]):
        step, *actions = oracle.play(*zip(*row))
        state, slots, batch, held = add_and_sample(state, index, step, *actions)
        if expected := oracle.transitions():
            assert_matches(jax.device_get(batch), expected)
            assert set(np.flatnonzero(held) - 2) == set(slots.tolist())
            if layout.prioritized:
                state = reprioritized(state, slots, rng.uniform(0.7, 1.4, DRAWS).astype(np.float32))
        yield step, expected


def assert_matches(batch, transitions):
    frames, rows = np.unique(batch.obs[0][:, -1], return_index=True)
    assert frames.tolist() == sorted(transitions)
    wanted = Transition(*map(np.array, zip(*(transitions[frame] for frame in frames))))
    last = wanted.next_stack[:, -1]
    expected = batch._replace(
        obs=leaves_of(wanted.stack),
        mask=mask_of(frames),
        action=action_of(frames),
        reward=wanted.reward,
        discount=wanted.discount,
        next_obs=leaves_of(wanted.next_stack),
        next_mask=mask_of(last),
        next_action=action_of(last),
        weight=batch.weight[rows],
        first_reward=wanted.first_reward,
        full_return=np.where(wanted.finished, wanted.full_return, batch.full_return[rows]),
        finished=wanted.finished,
        age=wanted.age,
    )
    # Whole rewards and a gamma of a half make every sum exact.
    for (path, found), value in zip(jax.tree.leaves_with_path(batch), jax.tree.leaves(expected), strict=True):
        assert np.array_equal(found[rows], value), f"{path}: {found[rows]}, not {value}"


def episodes(*lengths):
    return [[(name, 1)] for length in lengths for name in ["step"] * (length - 1) + ["truncate"]]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "-".join(map(str, layout)))
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32), calm=st.sampled_from([0.2, 0.6, 0.9]), vector_steps=st.integers(15, 45))
def test_any_history_gives_the_oracles_transitions(layout, seed, calm, vector_steps):
    rng, shape = np.random.default_rng(seed), (vector_steps, layout.num_envs)
    names = np.where(rng.random(shape) < calm, "step", rng.choice(list(EVENTS), shape))
    script = [list(zip(*row)) for row in zip(names, rng.integers(-3, 4, shape).tolist())]
    assert len(list(played(layout, script))) == vector_steps + 1


def test_a_truncated_step_bootstraps_from_the_true_last_observation():
    *_, (_, transitions) = played(ONE_STEP, [[(name, 0), ("idle", 0)] for name in ("step", "step", "truncate")])
    assert (transitions[4].next_stack, transitions[4].discount) == ([5], 0.5)  # Frame 6 begins the next episode.


@pytest.mark.parametrize(("ending", "discounts"), [("truncate", [0.125, 0.25, 0.5]), ("terminate", [0, 0, 0])])
def test_windows_stop_at_the_episodes_end_through_many_wraps(ending, discounts):
    history = list(played(THREE_STEPS, [[("step", 1)], [("step", 2)], [(ending, 4)]] * 34))
    for episode, (_, transitions) in enumerate(history[3::3]):
        newest = [transitions[4 * episode + frame] for frame in (1, 2, 3)]
        assert [(one.reward, one.discount) for one in newest] == list(zip([3, 4, 4], discounts))
        assert [one.next_stack for one in newest] == [[4 * episode + 4]] * 3


@pytest.mark.parametrize("layout", [STACKED, STACKED_BY_PRIORITY], ids=["zeros", "repeat"])
def test_sampled_stacks_are_those_that_the_actor_saw(layout):
    settings = {"hidden": (), "frame_stack": layout.stack, "frame_padding": layout.padding}
    actor = agent_for(TASK, **settings).actors["active"]
    act, params, state, seen = jax.jit(actor.act), actor.architecture.init(0), actor.start(1), {}
    for step, transitions in played(layout, episodes(1, 2, 9)):
        state, *_ = act(params, state, step)
        seen[step.obs[0][0]] = state.stacks[0][0].tolist()
        assert all(transition.stack == seen[frame] for frame, transition in transitions.items())
    assert len(seen) == 13


@pytest.mark.parametrize("layout", [STACKED, STACKED_BY_PRIORITY], ids=["uniform", "prioritized"])
def test_after_a_wrap_no_sample_touches_an_overwritten_or_unwritten_frame(layout):
    for steps, (_, transitions) in enumerate(played(layout, [[("step", 1)]] * 50)):
        touched = {frame for one in transitions.values() for frame in one.stack + one.next_stack} - {0}
        assert touched == (set(range(max(steps - 8, 1), steps + 2)) if steps else set())


def test_an_episode_longer_than_the_ring_gives_whole_returns_to_the_steps_that_remain():
    *_, (_, before), (_, after) = played(THREE_STEPS, episodes(20))
    assert not any(one.finished for one in before.values())
    assert [(one.finished, one.full_return) for one in after.values()] == [(True, 2 - 0.5**n) for n in range(4, -1, -1)]


def test_uniform_sampling_is_even_over_transitions_however_they_are_spread_over_envs():
    ring, window, init, add_and_sample, _ = compiled(ONE_STEP)
    oracle, state = Oracle(ring, window), init()
    for _ in range(13):
        state, *_ = add_and_sample(state, 0, *oracle.play(["step", "terminate"], [0, 0]))
    idle = oracle.play(["idle"] * 2, [0, 0])
    batches = [jax.device_get(add_and_sample(state, seed, *idle)[2]) for seed in range(40)]
    counts = np.unique([batch.obs[0] for batch in batches], return_counts=True)[1]
    assert_allclose(counts, np.full(7 + 3, 40 * DRAWS / 10), rtol=0.07)
    assert_array_equal(batches[0].weight, 1)


def test_a_million_stacked_atari_frames_are_stored_once():
    task = Task.of(spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(6))
    assert Replay(Ring(task, Stacking(4), 8, 10**6)).size_in_bytes() == pytest.approx(7.06e9, rel=0.005)
