"""Run folders written without training, and environments whose returns are known."""

import json
from html.parser import HTMLParser
from typing import ClassVar
from urllib.parse import unquote

import equinox as eqx
import gymnasium
import numpy as np
from gymnasium import spaces

from fractile.config.agent_spec import Agent, own_parts
from fractile.config.building.learners import build_actor
from fractile.config.settings.flat import Settings, cleaned
from fractile.envs.sources import open_source
from fractile.spaces.task import Task
from fractile.training.storage.checkpoint import RunStatus, write_checkpoint
from fractile.training.storage.folder import RunFolder

DIE, LAMP, BROKEN_LAMP = (f"{__name__}:{name}-v0" for name in ("Die", "Lamp", "BrokenLamp"))
HOSTILE = "_$x^{$ <img src=x onerror=alert(1)> <script>alert(2) \"' &amp; {{7*7}}"


class Die(gymnasium.Env):
    """One step, which pays from 1 to 4 with equal chances."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), float(self.np_random.integers(1, 5)), True, False, {}


class Lamp(Die):
    """Four steps. It observes the step and a number drawn for the episode, and shows them as red and green."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.random()], np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([0.25, 0])
        return self.state, 2.0, bool(self.state[0] == 1), False, {}

    def render(self):
        return np.full((40, 60, 3), [*(240 * self.state), 0], np.uint8)


class BrokenLamp(Lamp):
    def render(self):
        raise RuntimeError("no display")


for _env in (Die, Lamp, BrokenLamp):
    gymnasium.register(f"{_env.__name__}-v0", _env)


def plain_torso(shape, key):
    return eqx.nn.Identity()


OWN_AGENT = Agent(torso=plain_torso)


def logged_run(path, rows=(), task=None, parts=None, **settings):
    """A run with a log and no checkpoint."""
    folder = RunFolder(path)
    path.mkdir(parents=True)
    resolved = Settings.from_flat(cleaned({"env": "CartPole-v1"} | settings))
    folder.write_identity(task or Task.of(Die().observation_space, Die().action_space), parts or {}, resolved)
    folder.write_settings(resolved)
    if rows:
        (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def return_rows(returns, period=100):
    return [
        {"step": period * row, "eval/return": value, "train/return": value / 2, "elapsed_seconds": 2.0 * row}
        for row, value in enumerate(returns, 1)
    ]


def stored_run(path, env, quantiles_by_action=None, parts=None, **settings):
    """A run with an untrained policy, or with one that predicts the given quantiles at every state."""
    logged_run(path, env=env, **{"hidden": [8]} | settings)
    folder = RunFolder(path)
    stored = folder.settings()
    folder.write_identity(open_source(env, {}).task(stored.run), own_parts(parts), stored)
    params = dict(build_actor(stored, "active", folder.task(), own_parts(parts)).architecture.init(0))
    for name, array in params.items() if quantiles_by_action is not None else ():
        is_output = name.endswith("output.bias")
        params[name] = np.float32(quantiles_by_action).reshape(array.shape) if is_output else np.zeros_like(array)
    write_checkpoint(folder, RunStatus(step=100), [("policy-active", params)])
    return path


class Page(HTMLParser):
    """The text that a reader sees, and each picture by its description."""

    def __init__(self, path):
        super().__init__()
        self._words, self.tags, self.images = [], [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "img":
            self.images.append((dict(attrs)["alt"], unquote(dict(attrs)["src"])))

    def handle_data(self, data):
        self._words.append(data)

    def charts(self, title):
        return [source for alt, source in self.images if alt == f"Chart: {title}"]
