"""Dopamine's steps a second on one workload, with one environment. `rates.py` runs this with Dopamine's own Python.

Usage: dopamine_rate.py SECONDS SETTINGS_AS_JSON
"""

import itertools
import sys
from unittest import mock

import flax.linen as nn
import gin
import jax
import jax.numpy as jnp
import numpy as np
from peer_work import CONVOLUTIONS, WORK, Clock, single_frames

# Dopamine imports them for other agents, and they fail beside this JAX.
_PROBABILITY = [f"tensorflow_probability{part}" for part in ("", ".substrates", ".substrates.jax")]
sys.modules.update(dict.fromkeys(["baselines", "baselines.common", *_PROBABILITY], mock.MagicMock()))

from dopamine.discrete_domains import atari_lib  # noqa: E402
from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent  # noqa: E402
from dopamine.jax.agents.quantile import quantile_agent  # noqa: E402


class Network(nn.Module):
    """Of one stack of frames. Dopamine gives the first size for QR-DQN, and the second for IQN."""

    num_actions: int
    num_atoms: int = 0
    quantile_embedding_dim: int = 0
    inputs_preprocessed: bool = False

    @nn.compact
    def __call__(self, x, num_quantiles=None, rng=None):
        x = x.reshape(*x.shape[:2], -1) / np.float32(255 if WORK.torso == "nature" else 1)
        for filters, side, stride in CONVOLUTIONS:
            x = nn.relu(nn.Conv(filters, (side, side), stride, "VALID")(x))
        x = x.ravel()
        for width in WORK.hidden[:-1]:
            x = nn.relu(nn.Dense(width)(x))
        if not self.num_atoms:
            levels = jax.random.uniform(rng, (num_quantiles, 1))
            x *= nn.relu(nn.Dense(len(x))(jnp.cos(jnp.pi * levels * jnp.arange(1, WORK.cosines + 1))))
        outputs = nn.Dense(self.num_actions * (self.num_atoms or 1))(nn.relu(nn.Dense(WORK.hidden[-1])(x)))
        if not self.num_atoms:
            return atari_lib.ImplicitQuantileNetworkType(outputs, levels)
        quantiles = outputs.reshape(self.num_actions, self.num_atoms)
        return atari_lib.RainbowNetworkType(quantiles.mean(axis=1), quantiles, quantiles)


def agent_for(env, dtype):
    for owner in ("ReplayBuffer", "PrioritizedSamplingDistribution"):
        gin.bind_parameter(f"{owner}.max_capacity", WORK.replay_capacity)
    gin.bind_parameter("ReplayBuffer.batch_size", WORK.batch_size)
    settings = {"network": Network, "num_actions": int(env.action_space.n), "seed": 0}
    settings |= {"observation_shape": env.observation_space.shape, "observation_dtype": dtype}
    settings |= {"stack_size": getattr(WORK, "frame_stack", 1), "min_replay_history": WORK.warmup_steps}
    settings |= {"update_period": WORK.steps_per_update, "target_update_period": WORK.target_period_steps}
    settings |= {"epsilon_train": WORK.epsilon_end, "epsilon_decay_period": 1}
    if WORK.agent == "qrdqn":
        return quantile_agent.JaxQuantileAgent(num_atoms=WORK.quantiles, replay_scheme="uniform", **settings)
    settings |= {"num_tau_samples": WORK.quantiles, "num_tau_prime_samples": WORK.target_quantiles}
    return implicit_quantile_agent.JaxImplicitQuantileAgent(num_quantile_samples=WORK.acting_quantiles, **settings)


def rate():
    env, dtype, clock = single_frames(), np.uint8 if CONVOLUTIONS else np.float32, Clock()
    steps = itertools.count(WORK.warmup_steps - 16)  # The first updates compile.
    agent = agent_for(env, dtype)
    while True:
        action, ended = agent.begin_episode(env.reset()[0].astype(dtype)), False
        while not ended:
            if agent._replay.add_count > WORK.warmup_steps and not clock.goes_on(next(steps)):
                return clock.rate
            obs, reward, terminated, truncated, _ = env.step(int(action))
            ended = terminated or truncated
            action = agent.end_episode(reward, terminated) if ended else agent.step(reward, obs.astype(dtype))


if __name__ == "__main__":
    print(rate())
