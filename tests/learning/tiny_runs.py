"""Tiny trainings, with every setting stated, so that no test depends on a recipe."""

import contextlib
import dataclasses

import numpy as np
import safetensors.numpy

import fractile
from fractile.config.presets.agents import preset_settings
from fractile.config.settings.learner import LearnerSettings
from fractile.training.launch import launch
from fractile.training.progress import Progress
from fractile.training.request import Request

PLAIN = dataclasses.asdict(LearnerSettings()) | {
    "steps": 256,
    "envs": 4,
    "steps_per_update": 4,
    "warmup_steps": 64,
    "replay_capacity": 4_096,
    "batch_size": 8,
    "hidden": (16, 16),
    "quantiles": 4,
    "cosines": 8,
    "ensemble": 2,
    "kappa": 0,
    "gamma": 0.9,
    "learning_rate": 3e-3,
    "target_period_steps": 40,
    "epsilon_decay_steps": 128,
    "epsilon_end": 0.1,
    "log_period_steps": 0,
    "eval_period_steps": 0,
    "checkpoint_period_steps": 0,
    "eval_episodes": 0,
    "forecast_steps": 0,
    "eval_epsilon": 0,
}
RANDOM_PLAY = {"epsilon_start": 1, "epsilon_end": 1}


def settings_for(agent, **changes):
    preset, own = (agent, {}) if isinstance(agent, str) else (agent.preset, agent.settings)
    return PLAIN | preset_settings(preset) | own | changes


def annealed(steps, learning_rate):
    """A run whose rate falls to nearly nothing, so that it ends on its fixed point and not in the noise around it."""
    decay = {"learning_rate_decay": 0.01, "learning_rate_decay_steps": steps}
    return {"steps": steps, "learning_rate": learning_rate, "replay_capacity": 2 * steps, **decay}


def train(env, agent, **changes):
    return fractile.train(env, agent, progress=False, **settings_for(agent, **changes))


@contextlib.contextmanager
def trainer_for(env, agent, **changes):
    """A run that the test advances itself. It shows the whole state, and spares compiling the log's metrics."""
    with contextlib.ExitStack() as stack:
        yield launch(Request.of(env, agent, settings_for(agent, **changes)), Progress(), stack)


def checkpoint_arrays(folder):
    """Every array of the latest checkpoint, by file and name."""
    files = folder.glob("checkpoints/*/*.safetensors")
    return {file.stem: safetensors.numpy.load_file(file) for file in files}


def differing(ours, theirs):
    """The names of the arrays that are not the same bit for bit."""
    assert ours and ours.keys() == theirs.keys()
    return {name for name in ours if np.asarray(ours[name]).tobytes() != np.asarray(theirs[name]).tobytes()}


def without_timings(rows):
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]
