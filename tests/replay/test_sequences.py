"""Sequences against plain lists: a row's features are those of its own episode's steps, and of nothing else."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from replay_oracle import EVENTS, TASK, Oracle, action_of

from fractile.agents.recurrence import Recurrence, Unrolled
from fractile.config.building.agents import build_agent
from fractile.config.settings.flat import Settings
from fractile.kernels.gru import gru_states, plain_gru_states
from fractile.parts import Core

LAYOUTS = {
    "short": {"envs": 2, "replay_capacity": 18, "sequence_length": 3, "burn_in": 2, "n_step": 2},
    "longer than the ring": {"envs": 1, "replay_capacity": 7, "sequence_length": 9, "burn_in": 8, "frame_stack": 2},
}


class Tally(Core):
    """Sums of all that it is fed. So a state tells which steps went into it."""

    size: int

    def __init__(self, inputs, key):
        self.size = inputs

    def __call__(self, state, inputs):
        return state + inputs, state + inputs


@cache
def compiled(name):
    own = Settings.from_flat({"gamma": 0.5, "hidden": (), "quantiles": 1, "batch_size": 9} | LAYOUTS[name])
    frames = own.run.frame_stack
    agent = build_agent(own, TASK, {"core": Tally, "torso": lambda shape, key: lambda obs: obs[frames - 1 : frames]})
    replay, learner = agent.replays["active"], agent.learners["active"]
    network = learner.architecture.bind(agent.initial_params(0)["active"])

    def add_and_read(state, step, *actions):
        held = replay.add(state, step, *actions)
        written = Recurrence("memory.active").written(network, replay.ring, held.columns, state.cursor, step)
        held = held._replace(columns=held.columns | written)
        slots = jnp.arange(replay.ring.slots)
        batch = replay.batch(held, learner.reader, slots, jnp.ones(len(slots)))

        def features(past):
            unrolled = Unrolled(network, batch.sequences._replace(past={"memory.active": past}), "memory.active")
            return [unrolled.features_at(times, ())() for times in (batch.sequences.now, batch.sequences.following)]

        past = batch.sequences.past["memory.active"]
        # How many rewards each row's gradient reaches. The reward's logarithm has this slope.
        reach = jax.jvp(features, (past,), (jnp.zeros_like(past).at[..., -1].set(1 + jnp.abs(past[..., -1])),))[1][0][
            :, -1
        ]
        return held, batch._replace(sequences=None), features(past), reach, replay.transitions(held).holds(slots)

    return replay, learner.reader, jax.jit(add_and_read)


def expected_features(episode, step):
    frames = episode.frames[: step + 1]
    actions = np.bincount(action_of(frames[:-1]), minlength=TASK.actions.count)
    return [frames[-1], sum(frames), *actions, np.log1p(episode.rewards[:step]).sum()]


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=8)
@given(data=st.data())
def test_no_state_or_gradient_crosses_a_start_an_env_or_the_cursor(name, data):
    replay, reader, add_and_read = compiled(name)
    move = st.tuples(st.sampled_from([*EVENTS, *["step"] * 6]), st.integers(1, 3))
    script = data.draw(st.lists(st.tuples(*[move] * replay.ring.num_envs), min_size=20, max_size=30))
    oracle, state = Oracle(replay.ring, reader), replay.init()
    for row in [[("restart", 0)] * replay.ring.num_envs, *script]:
        state, *read = add_and_read(state, *oracle.play(*zip(*row)))
        (batch, (now, following), reach, holds), transitions = jax.device_get(read), oracle.transitions()
        places = {
            frame: (own, step, env_index)
            for env_index in oracle.num_envs
            for own in env_index
            for step, frame in enumerate(own.frames)
        }
        for rows in np.arange(len(now)).reshape(len(holds), -1)[holds]:
            frames = batch.obs[0][rows, -1].tolist()
            later = [frame for own in places[frames[0]][2] for frame in own.frames if frame >= frames[0]][: len(rows)]
            assert [frame for frame, weight in zip(frames, batch.weight[rows]) if weight] == [
                own for own in later if own in transitions
            ]
            for row_, frame in zip(rows, frames):
                episode, step, _ = places[frame]
                assert_allclose(now[row_], expected_features(episode, step), atol=1e-4)
                assert_allclose(
                    following[row_], expected_features(*places[transitions[frame].next_stack[-1]][:2]), atol=1e-4
                )
                assert round(reach[row_]) == min(step, later.index(frame) + 1)


def test_the_tuned_gru_has_the_plain_ones_gradients():
    weight, first, driven, outer = (
        np.random.default_rng(0).normal(size=shape).astype(np.float32)
        for shape in ((4, 12), (3, 4), (6, 3, 12), (6, 3, 4))
    )
    kept = np.float32(np.arange(18).reshape(6, 3, 1) % 5 > 0)
    tuned, plain = (
        jax.grad(lambda *given, run=run: jnp.sum(run(*given, kept) * outer), (0, 1, 2))(weight, first, driven)
        for run in (gru_states, plain_gru_states)
    )
    for ours, theirs in zip(tuned, plain):
        assert_allclose(ours, theirs, atol=1e-5)
