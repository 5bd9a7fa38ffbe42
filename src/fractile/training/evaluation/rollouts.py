"""Whole episodes played by a policy, for evaluation, datasets and pictures."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from fractile.agents.faults import check_lanes, fault_error
from fractile.envs.vector_env import VectorEnv
from fractile.maths.risk import Risk
from fractile.policies.record import Episodes, PolicyRecord
from fractile.seeds import derived_seed
from fractile.timestep import Inputs, Played, Tick, choose_lanes


@dataclass(frozen=True)
class Protocol:
    seed: int
    risk: Risk
    epsilon: float
    max_steps: int


class Move(NamedTuple):
    """One step of every lane. Only the `live` lanes are still in their episode."""

    episode: Int[np.ndarray, " lane"]
    live: Bool[np.ndarray, " lane"]
    inputs: Inputs  # What the policy saw.
    action: Played
    tick: Tick
    last: Bool[np.ndarray, " lane"]  # The episode ended here, or reached the step limit.


def moves(
    policy: PolicyRecord, vector_env: VectorEnv, protocol: Protocol, episodes: int | None = None
) -> Iterator[Move]:
    """Plays in rounds of one episode a lane, so that short episodes are not favoured. None: it never stops."""
    generator = np.random.default_rng(derived_seed(protocol.seed, "evaluation"))
    if policy.statistics:
        vector_env.adopt(policy.statistics, frozen=True)
    for first in itertools.count(0, vector_env.lanes) if episodes is None else range(0, episodes, vector_env.lanes):
        episode = first + np.arange(vector_env.lanes)
        live = episode < (np.inf if episodes is None else episodes)
        tick = vector_env.reset(lambda lane, _, first=first: derived_seed(protocol.seed, "episode", first + lane))  # type: ignore[misc]
        playing = Episodes(policy, protocol.risk, vector_env.lanes)
        for step in range(1, protocol.max_steps + 1):
            check_lanes(vector_env.task, tick, live, f"{step - 1} of an evaluation episode")
            action, inputs = playing.act(tick), jax.tree.map(np.asarray, playing.inputs)
            if protocol.epsilon:
                actions = vector_env.task.actions
                random = actions.random(generator.random((len(action), actions.random_size)), tick.mask)
                action = choose_lanes(generator.random(len(action)) < protocol.epsilon, random, action)
                playing.played(action)
            tick = vector_env.step(action, live)
            if not np.isfinite(tick.reward[live]).all():
                raise fault_error("reward", f"{step} of an evaluation episode")
            last = live & (tick.ended | (step == protocol.max_steps))
            yield Move(episode, live, inputs, action, tick, last)
            live = live & ~last
            if not live.any():
                break
