"""The protocol of Atari and MinAtar."""

import contextlib
import itertools
import json
from functools import partial

import numpy as np
import pytest
from hardy import TINY, flags, stored_arrays

from fractile.cli.main import main
from fractile.config.settings.run import RunSettings
from fractile.envs.sources import open_source
from fractile.seeds import derived_seed

FIRE = 1


def breakout(**settings):
    return contextlib.closing(open_source("ALE/Breakout-v5", {}).vector_env(1, RunSettings(**settings)))


def test_a_lost_life_cuts_the_discount_and_the_game_goes_on():
    with breakout(life_loss_terminal=True) as vector_env:
        vector_env.reset(partial(derived_seed, 0))
        lives, cuts = [int(vector_env._lives[0])], 0
        while not (step := vector_env.step(np.array([FIRE]))).ended[0]:
            assert not step.restarted[0]
            cuts += int(step.terminal[0])
            lives.append(int(vector_env._lives[0]))
        assert ([life for life, _ in itertools.groupby(lives)], cuts, step.terminal[0]) == ([5, 4, 3, 2, 1], 4, True)
        while not vector_env.step(np.array([FIRE])).terminal[0]:
            pass
        assert vector_env._lives[0] == 4
        vector_env.reset(partial(derived_seed, 0))
        assert vector_env._lives[0] == 5


def test_the_frame_cap_truncates_and_keeps_the_last_frame():
    with breakout(max_episode_frames=80, noop_max=0, full_action_space=True, frame_size=42) as vector_env:
        first = vector_env.reset(partial(derived_seed, 0))
        vector_steps = [vector_env.step(np.array([3])) for _ in range(20)]
    assert (vector_env.task.actions.count, first.obs[0].shape, first.obs[0].dtype) == (18, (1, 42, 42), np.uint8)
    assert [bool(step.ended[0]) for step in vector_steps] == [False] * 19 + [True]
    assert not any(step.terminal[0] for step in vector_steps)
    assert not np.array_equal(vector_steps[-1].next_obs[0], first.obs[0])  # The paddle has moved.
    assert np.array_equal(vector_steps[-1].obs[0], first.obs[0])


@pytest.mark.parametrize(("game", "channels", "actions"), [("Breakout-v0", 4, 6), ("Breakout-v1", 4, 3)])
def test_minatar_has_all_six_actions_only_in_version_0(game, channels, actions):
    observations, action_space = open_source(f"MinAtar/{game}", {}).spaces(RunSettings())
    assert (observations.shape, observations.dtype, action_space.n) == ((10, 10, channels), bool, actions)


def test_an_atari_run_stores_single_frames_and_its_score_comes_with_the_protocol(tmp_path, capsys):
    protocol = {"sticky_actions": 0.125, "life_loss_terminal": True, "max_episode_frames": 120, "frame_size": 12}
    protocol |= {"full_action_space": False, "noop_max": 3, "fire_reset": True}
    settings = TINY | protocol | {"torso": "mlp", "frame_stack": 4, "steps": 40, "eval_epsilon": 0.25}
    assert main(["train", "ale_py:ALE/Breakout-v5", "--out", str(tmp_path), *flags(settings)]) == 0
    frames = stored_arrays(tmp_path)["replay-active-0", "obs.0"]
    assert (frames.shape, frames.dtype) == ((42, 12 * 12), np.uint8)  # 40 steps, and two episodes' first frames.
    assert "The replay takes 8" in capsys.readouterr().err.splitlines()[0]  # 512 slots of 144 + 21 bytes: 84 kB.
    assert main(["eval", str(tmp_path), "--episodes", "1", "--json"]) == 0
    wanted = protocol | {"env": "ALE/Breakout-v5", "steps": 40, "frames": 160, "epsilon": 0.25, "policy": "final"}
    assert wanted.items() <= json.loads(capsys.readouterr().out).items()
