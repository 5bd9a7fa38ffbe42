"""The host loop and the compiled loop are two ways to run the same thing."""

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from hardy import TINY, assert_same_arrays, log_without_timings, stored_arrays

import fractile


class Walk:
    """A walk from 0 that ends at 3 and is truncated after 5 steps. It may not go below 0."""

    observation_space = spaces.Dict(place=spaces.Discrete(4), time=spaces.Box(0, 5, (), np.float32))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, key):
        return (0, 0), self.seen(0, 0, jnp)

    def step(self, state, action, key):
        state = state[0] + action, state[1] + 1
        return state, self.seen(*state, jnp)

    def seen(self, place, time, xp):
        mask = xp.array([place > 0, True, True])
        return fractile.TimeStep({"place": place, "time": time}, place - 0.5, place == 3, time == 5, mask)


class HostWalk(gymnasium.Env):
    observation_space, action_space = Walk.observation_space, Walk.action_space

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        step = Walk().seen(0, 0, np)
        return step.obs, {"action_mask": step.mask}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        *result, mask, _ = Walk().seen(self.place, self.time, np)
        return *result, {"action_mask": mask}


def test_both_loops_store_the_same_transitions_and_learn_the_same(tmp_path):
    settings = TINY | {
        "overlap": False,
        "envs": 3,
        "frame_stack": 2,
        "n_step": 2,
        "loss": "sarsa",
        "replay_capacity": 128,
    }
    settings |= {"epsilon_end": 1, "steps_per_update": 7}  # Random play, so that rounding cannot change an action.
    host, compiled = (fractile.train(env, out=tmp_path / env.__name__, **settings).folder for env in (HostWalk, Walk))
    assert_same_arrays(host, compiled, leaving_out=("episodes", "policy", "learner"))
    ours, theirs = stored_arrays(host), stored_arrays(compiled)
    assert 0 < ours["replay-active-0", "cut"].sum() < np.sum(ours["replay-active-0", "age"] == 0)
    for key in (key for key in ours if key[0].startswith(("policy", "learner"))):
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-4, atol=1e-6)
    assert [row.keys() for row in log_without_timings(host)] == [row.keys() for row in log_without_timings(compiled)]
