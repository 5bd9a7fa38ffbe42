"""Judges forecasts on fresh episodes. It uses the public methods of a policy, and none of the forecaster's code."""

from typing import NamedTuple

import gymnasium
import jax
import numpy as np

from fractile.envs.minatar import MinAtar

LEVELS = np.arange(1, 20) / 20
ENDLESS_STEPS = 1_000  # Of an episode that has no time limit, the steps that are judged.
_ENVS, _MOST_STATES = 50, 20_000


class Sample(NamedTuple):
    """States that a policy visited, each with the action's place and the discounted return that followed."""

    obs: np.ndarray
    places: np.ndarray
    returns: np.ndarray


class Gym:
    def __init__(self, env_id, steps):
        self.envs = [gymnasium.make(env_id, max_episode_steps=steps) for _ in range(_ENVS)]
        self.space = self.envs[0].action_space

    def reset(self, seed):
        self.obs = np.array([env.reset(seed=seed + env_index)[0] for env_index, env in enumerate(self.envs)])
        return self.obs.copy()

    def step(self, actions, live):
        rewards, ended = np.zeros(_ENVS), np.zeros(_ENVS, bool)
        for env_index in np.flatnonzero(live):
            self.obs[env_index], rewards[env_index], ended[env_index], *_ = self.envs[env_index].step(
                actions[env_index]
            )
        return self.obs.copy(), rewards, ended


class Game:
    def __init__(self, env_id, _):
        game = MinAtar(env_id)
        self.space, self._reset, self._step = (
            game.action_space,
            jax.jit(jax.vmap(game.reset)),
            jax.jit(jax.vmap(game.step)),
        )

    def reset(self, seed):
        self.key = jax.random.key(seed)
        self.state, first = self._reset(self._keys())
        return np.array(first.obs)

    def step(self, actions, live):
        self.state, result = self._step(self.state, actions, self._keys())
        return np.array(result.obs), live * np.array(result.reward), np.array(result.terminated)

    def _keys(self):
        self.key, key = jax.random.split(self.key)
        return jax.random.split(key, _ENVS)


def sample(policy, env_id, gamma, least_steps=50_000):
    """Time limits are lifted, so that every state within the usual limit has all but 0.01% of its discount."""
    is_game = env_id.startswith("MinAtar/")
    judged = (not is_game and gymnasium.spec(env_id).max_episode_steps) or ENDLESS_STEPS
    steps = judged + int(np.log(1e-4) / np.log(gamma))
    envs, rounds = (Game if is_game else Gym)(env_id, steps), []
    while sum(len(found.returns) for found in rounds) < least_steps or len(rounds) < 2:
        obs, live, rows = envs.reset(10**6 + len(rounds) * _ENVS), np.ones(_ENVS, bool), []
        while live.any() and len(rows) < steps:
            actions = policy.act(obs)
            following, rewards, ended = envs.step(actions, live)
            rows.append((obs, actions, rewards, live))
            obs, live = following, live & ~ended
        obs, actions, returns, live = map(np.array, zip(*rows))
        for step in reversed(range(len(rows) - 1)):
            returns[step] += gamma * returns[step + 1]
        live[judged:] = False
        rounds.append(Sample(obs[live], _places(envs.space, actions[live]), returns[live]))
    whole = [np.concatenate(parts) for parts in zip(*rounds)]
    kept = np.random.default_rng(0).permutation(len(whole[0]))[:_MOST_STATES]
    return Sample(*(part[kept] for part in whole))


def _places(space, actions):
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        return np.ravel_multi_index(actions.T, space.nvec)
    return actions if isinstance(space, gymnasium.spaces.Discrete) else np.zeros(len(actions), int)


def judged(policy, states, calibrated=True):
    """The share that the 90% interval held, its mean width, and the pinball loss over that of ignoring the state."""
    chunks = [policy.quantiles(obs, LEVELS, calibrated=calibrated) for obs in np.array_split(states.obs, 10)]
    rows = len(states.returns)
    quantiles = np.concatenate(chunks).reshape(rows, -1, len(LEVELS))[np.arange(rows), states.places]
    low, high, returns = quantiles[:, 0], quantiles[:, -1], states.returns
    loss = _pinball(quantiles, returns)
    return {
        "held": float(np.mean((low <= returns) & (returns <= high))),
        "width": float(np.mean(high - low)),
        "pinball": loss,
        "blind": _pinball(np.quantile(returns, LEVELS)[None], returns),
    }


def _pinball(quantiles, returns):
    errors = returns[:, None] - quantiles
    return float(np.mean(np.maximum(LEVELS * errors, (LEVELS - 1) * errors)))
