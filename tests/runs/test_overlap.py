"""With `overlap`, play goes on during an update, with the weights from before it."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hardy import TINY, Sampled, assert_same_arrays, stored_arrays

import fractile
from fractile.kernels import inline

GREEDY = TINY | {"epsilon_start": 0, "epsilon_end": 0, "learning_rate": 0.3, "steps": 120, "log_period_steps": 4}


class Noted(Sampled):
    """One long episode, whose rewards keep the weights moving."""

    def __init__(self):
        super().__init__(spaces.Box(-1, 1, (3,), np.float32), spaces.Discrete(5), length=1_000)
        self.actions = []

    def reward(self, action):
        self.actions.append(action)
        return float(np.sin(len(self.actions) * action))


@pytest.mark.parametrize("overlap", [False, True])
def test_each_action_is_that_of_the_weights_at_its_step_or_one_update_before(overlap):
    env, policies = Noted(), {}
    fractile.train(env, callback=lambda row, policy: policies.update({row["step"]: policy}), overlap=overlap, **GREEDY)
    steps = range(32, 120)

    def played(lag):
        """An action is chosen before the update that its step calls for."""
        return [policies[(step - 1) // 4 * 4 - lag].act(env.episodes[-1][step]) for step in steps]

    assert played(4 * overlap) == env.actions[32:120] != played(4 * (not overlap))


def test_where_the_weights_choose_nothing_it_changes_nothing(tmp_path):
    """So the mirrored vector steps equal the plain ones, masks and frames included."""
    settings = TINY | {"epsilon_end": 1, "envs": 2, "steps_per_update": 6, "frame_stack": 2, "loss": "sarsa"}
    runs = [fractile.train("Taxi-v4", out=tmp_path / str(on), overlap=on, **settings).folder for on in (False, True)]
    assert_same_arrays(*runs, leaving_out=("episodes", "policy", "learner"))
    plain, overlapped = map(stored_arrays, runs)
    for key in plain:
        np.testing.assert_allclose(overlapped[key], plain[key], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("aligned", [True, False])
def test_a_call_sees_what_was_last_written_to_a_mirror(aligned, monkeypatch):
    if not aligned:
        monkeypatch.setattr(inline, "_aligned", lambda array: np.append(array[:1], array)[1:])
    written, passed = inline.mirrored(np.zeros(3, np.float32))
    assert isinstance(passed, jax.Array) == aligned
    doubled = jax.jit(lambda array: 2 * array)
    for value in (1, 5):
        written[...] = value
        assert doubled(passed).tolist() == [2 * value] * 3
