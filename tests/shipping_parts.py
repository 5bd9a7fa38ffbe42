"""Untrained policies and small environments, for the tests of datasets, export and sweeps."""

import copy

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from fractile.config.agent_spec import own_parts
from fractile.config.presets.agents import preset_settings
from fractile.config.settings.fields import default_of
from fractile.config.settings.flat import LEARNER_FIELDS, Settings, cleaned
from fractile.policies.policy import Policy
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.spaces.task import Task

# Every setting of the learner is given, so that no recipe has a say.
SMALL = {name: default_of(field) for name, field in LEARNER_FIELDS.items() if name != "replay_capacity"} | {
    "agent": "dqn",
    "head": "scalar",
    "hidden": (8,),
    "batch_size": 8,
    "steps": 400,
    "envs": 1,
    "steps_per_update": 1,
    "target_period_steps": 20,
    "log_period_steps": 100,
    "eval_period_steps": 0,
    "checkpoint_period_steps": 0,
    "eval_episodes": 0,
    "forecast_steps": 0,
}


def untrained_policy(observations, actions, masked=False, agent="qrdqn", parts=None, **given):
    """Its weights and scales are all stirred, so that none can be left out unnoticed."""
    values = {"agent": agent, "hidden": (12, 9), "quantiles": 5, "kappa": 0, "cosines": 6} | preset_settings(agent)
    settings = Settings.from_flat(cleaned(values | given))
    functions = PolicyFunctions(settings, "active", Task.of(observations, actions, masked), own_parts(parts))
    generator = np.random.default_rng(0)

    def stirred(name, array):
        noise = generator.normal(size=np.shape(array))
        if name.startswith("scales."):
            return np.asarray(0.5 + np.abs(noise), np.float32)
        return np.asarray(array + noise * (0.5 if np.ndim(array) == 1 else 1.5 * np.std(array) + 0.02), np.float32)

    params = {name: stirred(name, array) for name, array in functions.actor.architecture.init(0).items()}
    return Policy(PolicyRecord(functions, jax.device_put(params), settings, "active", 0))


def policy_for(env, /, **given):
    masked = "action_mask" in env.reset(seed=0)[1]
    return untrained_policy(env.observation_space, env.action_space, masked, **given)


class Lottery(gymnasium.Env):
    """Random observations of any space, in episodes of 1 to 5 steps. `log` gets all that it gave and was given."""

    def __init__(self, observations, actions, masked=False, log=None):
        self.observation_space, self.action_space, self.masked = copy.deepcopy(observations), actions, masked
        self.log = [] if log is None else log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.left, self.terminates = self.np_random.integers(1, 6), bool(self.np_random.integers(2))
        self.log.append({"obs": [], "mask": [], "action": [], "reward": [], "terminates": self.terminates})
        self.episode = self.log[-1]
        return self.see()

    def step(self, action):
        self.left -= 1
        self.episode["action"].append(action)
        self.episode["reward"].append(reward := float(self.np_random.integers(-9, 9)) / 4)
        obs, info = self.see()
        return obs, reward, not self.left and self.terminates, not self.left and not self.terminates, info

    def see(self):
        shape = tuple(self.action_space.nvec) if isinstance(self.action_space, spaces.MultiDiscrete) else None
        mask = self.np_random.integers(2, size=shape or self.action_space.n, dtype=np.int8)
        mask.flat[self.np_random.integers(mask.size)] = 1
        self.episode["obs"].append(obs := self.observation_space.sample())
        self.episode["mask"].append(mask)
        return obs, {"action_mask": mask} if self.masked else {}


NESTED = spaces.Dict(
    picture=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    vector=spaces.Box(-2, 2, (3,), np.float32),
    rest=spaces.Tuple([spaces.MultiDiscrete([[2, 3], [4, 5]]), spaces.Discrete(3, start=10), spaces.MultiBinary(2)]),
)
