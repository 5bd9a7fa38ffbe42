"""Whole episodes played by a policy or a rule, for evaluation, datasets and pictures."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from fractile.agents.faults import check_step, fault_error
from fractile.envs.vector_env import VectorEnv
from fractile.maths.risk import Risk
from fractile.policies.players import Guest
from fractile.policies.record import PolicyRecord
from fractile.seeds import derived_seed
from fractile.timestep import Action, Inputs, VectorStep, where_rows


@dataclass(frozen=True)
class Protocol:
    seed: int
    risk: Risk
    epsilon: float
    max_steps: int


class Move(NamedTuple):
    """One vector step of an evaluation. Only the `live` environments are still in their episode."""

    episode: Int[np.ndarray, " env"]
    live: Bool[np.ndarray, " env"]
    inputs: Inputs  # What the policy saw.
    action: Action
    vector_step: VectorStep
    last: Bool[np.ndarray, " env"]  # The episode ended here, or reached the step limit.
    seen: VectorStep  # The step before, at whose observations the actions were chosen.


def moves(
    policy: PolicyRecord | Guest, vector_env: VectorEnv, protocol: Protocol, episodes: int | None = None
) -> Iterator[Move]:
    """Plays rounds of one episode per environment, so that short episodes are not favoured. None: it never stops."""
    generator = np.random.default_rng(derived_seed(protocol.seed, "evaluation"))
    if isinstance(policy, PolicyRecord) and policy.statistics:
        vector_env.adopt(policy.statistics, frozen=True)
    num_envs = vector_env.num_envs
    for first in itertools.count(0, num_envs) if episodes is None else range(0, episodes, num_envs):
        episode = first + np.arange(num_envs)
        live = episode < (np.inf if episodes is None else episodes)
        vector_step = vector_env.reset(partial(_episode_seed, protocol.seed, first))
        playing = policy.player(num_envs, protocol.risk)
        for step in range(1, protocol.max_steps + 1):
            check_step(vector_env.task, vector_step, live, f"{step - 1} of an evaluation episode")
            action, inputs = playing.act(vector_step), jax.tree.map(np.asarray, playing.inputs)
            if protocol.epsilon:
                actions = vector_env.task.actions
                random = actions.random(generator.random((len(action), actions.random_size)), vector_step.mask)
                action = where_rows(generator.random(len(action)) < protocol.epsilon, random, action)
                playing.played(action)
            seen, vector_step = vector_step, vector_env.step(action, live)
            if not np.isfinite(vector_step.reward[live]).all():
                raise fault_error("reward", f"{step} of an evaluation episode")
            last = live & (vector_step.ended | (step == protocol.max_steps))
            yield Move(episode, live, inputs, action, vector_step, last, seen)
            live = live & ~last
            if not live.any():
                break


def _episode_seed(seed: int, first_episode: int, env_index: int, _: int) -> int:
    return derived_seed(seed, "episode", first_episode + env_index)
