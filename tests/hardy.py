"""Small environments and readers of run folders, for the tests of environments, runs and the command line."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from safetensors.numpy import load_file

from fractile.config.settings.fields import default_of
from fractile.config.settings.flat import LEARNER_FIELDS

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
# Every setting of the learner is given, so that no recipe has a say.
TINY = {name: default_of(field) for name, field in LEARNER_FIELDS.items()} | {
    "agent": "qrdqn",
    "steps": 200,
    "envs": 1,
    "hidden": (8,),
    "quantiles": 3,
    "batch_size": 8,
    "steps_per_update": 4,
    "warmup_steps": 20,
    "replay_capacity": 512,
    "target_period_steps": 40,
    "epsilon_decay_steps": 1_500,
    "log_period_steps": 20,
    "eval_period_steps": 0,
    "checkpoint_period_steps": 0,
    "eval_episodes": 0,
    "forecast_steps": 0,
}


class Counter(gymnasium.Env):
    """Shows its step count in one array that it reuses. Action 0 is legal at even counts, and 1 at odd ones."""

    def __init__(self, length=3, nested=False, masked=False, terminates=False):
        self.length, self.nested, self.masked, self.terminates = length, nested, masked, terminates
        box = spaces.Box(0, np.inf, (1,), np.float32)
        self.observation_space = spaces.Dict({"outer": spaces.Dict({"count": box})}) if nested else box
        self.action_space = spaces.Discrete(2)
        self.count, self.mask, self.closed = np.zeros(1, np.float32), np.zeros(2, np.int8), False
        self.obs = {"outer": {"count": self.count}} if nested else self.count

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.obs, self.info()

    def step(self, action):
        self.count += 1
        ended = bool(self.count[0] == self.length)
        return self.obs, np.float32(1), ended and self.terminates, ended and not self.terminates, self.info()

    def info(self):
        self.mask[:] = np.arange(2) == self.count[0] % 2
        return {"action_mask": self.mask} if self.masked else {}

    def close(self):
        self.closed = True


class Faulty(Counter):
    """At its `at`-th step ever, it returns what `fault` makes of the step's result."""

    def __init__(self, fault, at=50, **options):
        super().__init__(**options)
        self.fault, self.at, self.steps = fault, at, 0

    def step(self, action):
        self.steps += 1
        result = super().step(action)
        return (self.fault(*result) or result) if self.steps == self.at else result


class Sampled(gymnasium.Env):
    """Shows samples of any space, and keeps those of each episode."""

    def __init__(self, observation_space, action_space=None, length=3):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(2)
        self.length, self.episodes = length, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.episodes.append([self.observation_space.sample()])
        return self.episodes[-1][-1], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.episodes[-1].append(self.observation_space.sample())
        return self.episodes[-1][-1], self.reward(action), len(self.episodes[-1]) > self.length, False, {}

    def reward(self, action):
        return 0.5


def copy_of(run, folder):
    return Path(shutil.copytree(run, folder / "copy"))


def manifest(run):
    return json.loads((run / "checkpoint.json").read_text())


def checkpoint_file(run, name):
    return run / "checkpoints" / manifest(run)["folder"] / f"{name}.safetensors"


def stored_arrays(run):
    """Every array of the checkpoint, by file and name."""
    files = manifest(run)["files"]
    return {(file, name): array for file in files for name, array in load_file(checkpoint_file(run, file)).items()}


def assert_same_arrays(run, other, leaving_out=()):
    ours, theirs = (
        {key: array for key, array in stored_arrays(folder).items() if not "/".join(key).startswith(leaving_out)}
        for folder in (run, other)
    )
    assert ours.keys() == theirs.keys()
    assert [key for key in ours if ours[key].tobytes() != theirs[key].tobytes()] == []


def log_without_timings(run):
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".fractile.lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def flags(settings):
    """The same settings as words of a command line."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{name}")
        else:
            words += [f"--{name}", str(list(value) if isinstance(value, tuple) else value)]
    return words
