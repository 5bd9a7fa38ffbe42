"""Agents built from exactly the settings given, with no preset and no recipe."""

import jax
import numpy as np
import optax
from gymnasium import spaces

from fractile import Agent
from fractile.agents.context import Clock
from fractile.config.agent_spec import own_parts
from fractile.config.building.agents import build_agent
from fractile.config.building.networks import build_architecture
from fractile.config.settings.flat import LEARNER_FIELDS, PASSIVE, Settings, cleaned
from fractile.config.settings.learner import LearnerSettings
from fractile.maths.randomness import KeySequence
from fractile.replay.readers import Batch
from fractile.spaces.task import Task
from fractile.timestep import VectorStep

STREAM = KeySequence(np.uint32(7), np.int32(3))
CLOCK = Clock(STREAM, 0)
# With these optimisers, an update subtracts the gradient itself.
DESCENT = Agent(optimizer=optax.sgd(1.0))
FQF_DESCENT = Agent(optimizer=optax.sgd(1.0), fraction_optimizer=optax.sgd(1.0))
# With this one, each weight goes up by 1 in every update.
COUNTING = Agent(optimizer=optax.stateless(lambda gradients, _: jax.tree.map(jax.numpy.ones_like, gradients)))


def vector_task(inputs, actions, masked=False):
    return Task.of(spaces.Box(-np.inf, np.inf, (inputs,)), spaces.Discrete(actions), masked)


def tabular_task(states, actions, masked=False):
    """With `hidden=()`, a network's one weight matrix is its table."""
    return Task.of(spaces.Discrete(states), spaces.Discrete(actions), masked)


def settings_for(**settings):
    if "passive_agent" in settings:
        settings = {PASSIVE + name: value for name, value in settings.items() if name in LEARNER_FIELDS} | settings
    return Settings.from_flat(cleaned(settings))


def agent_for(task, parts=None, **settings):
    return build_agent(settings_for(**settings), task, own_parts(parts))


def architecture_for(space, actions=3, channels="auto", frames=1, **settings):
    task = Task.of(space, spaces.Discrete(actions))
    return build_architecture(LearnerSettings(**settings), task, frames, channels, {})


def with_table(params, table):
    """`table` is (state, action) or (state, action, atom)."""
    table = np.asarray(table, np.float32).reshape(len(table), -1)
    output = "head.readout.advantage.output"
    return params | {f"{output}.weight": table, f"{output}.bias": np.zeros(table.shape[1], np.float32)}


def episode(observations, rewards, ending, masks=None):
    """One env's steps, stacked. `ending` is "terminated" or "truncated". The first observation then begins again."""
    observations, count = np.asarray(observations), len(rewards)
    stepped, ended = np.arange(count + 1) > 0, np.arange(count + 1) == count
    current = [*range(count), 0]
    masks = None if masks is None else np.array(masks, bool)[:, None]
    return VectorStep(
        stepped=stepped[:, None],
        reward=np.array([0, *rewards], np.float32)[:, None],
        terminal=ended[:, None] & (ending == "terminated"),
        ended=ended[:, None],
        next_obs=(observations[:, None],),
        next_mask=masks,
        restarted=(~stepped | ended)[:, None],
        obs=(observations[current, None],),
        mask=None if masks is None else masks[current],
    )


def observed(agent, state, vector_steps, actions):
    """`actions` are those chosen at each vector step's `next_obs`. It must be called under jit."""

    def observe(state, one):
        step, action = one
        return agent.observe(state, step, action, action), None

    return jax.lax.scan(observe, state, (vector_steps, jax.numpy.asarray(actions)[:, None]))[0]


def random_batch(inputs, actions, size=6, masked=False):
    """Its discounts, importance weights and masks vary, and each mask allows the action taken."""
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(size=(2, size, 1, inputs)).astype(np.float32)
    action, next_action = rng.integers(actions, size=(2, size), dtype=np.int32)
    reward, weight = rng.normal(size=size).astype(np.float32), rng.uniform(0.2, 1, size).astype(np.float32)
    mask, next_mask = (
        np.eye(actions, dtype=bool)[a] | (rng.random((size, actions)) < 0.4) for a in (action, next_action)
    )
    return Batch(
        obs=(obs,),
        mask=mask if masked else None,
        action=action,
        reward=reward,
        discount=np.resize(np.float32([0.9, 0, 0.81]), size),
        next_obs=(next_obs,),
        next_mask=next_mask if masked else None,
        next_action=next_action,
        weight=weight,
        first_reward=reward,
        full_return=reward,
        finished=np.ones(size, bool),
    )


def learner_state(learner, params, target_params):
    state = learner.init(params, {})
    return state._replace(target={name: target_params[name] for name in state.target})
