"""The loop for pure JAX environments. A whole chunk of vector steps is one compiled call."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fractile.agents.actor import EpisodeState
from fractile.agents.agent import AgentState, PureAgent
from fractile.envs.jax_envs import JaxEnvs, Seeds
from fractile.envs.vector_env import Snapshot
from fractile.kernels.control import repeated
from fractile.kernels.xla_options import block_length
from fractile.maths.randomness import KeySequence
from fractile.networks.architecture import named_arrays, with_arrays
from fractile.policies.players import Exploring
from fractile.timestep import Action, VectorStep
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.loops.loop import Loop
from fractile.training.storage.checkpoint import first_difference
from fractile.training.storage.state_files import as_before, storable


class Play(NamedTuple):
    """The state of the running episodes."""

    envs: Any
    action: Action
    episodes: EpisodeState


Carry = tuple[AgentState, Play]


def _as_stored(play: Play) -> dict[str, Any]:
    return {"envs": play.envs, "action": play.action, **play.episodes._asdict()}


class CompiledLoop(Loop):
    """While a rule plays, each vector step is two calls, with the rule between them on the host."""

    def __init__(
        self, functions: CompiledFunctions, state: AgentState, envs: JaxEnvs, guide: Exploring | None = None
    ) -> None:
        super().__init__(functions, state)
        self.envs, self._advance = envs, functions.compiled(advanced, envs, block_length(), donated=2)
        self._guide = guide

    def start(self) -> None:
        if self._guide:
            games, step = self.functions.compiled(_reset, self.envs, seldom=True)(self.state)
            self._follow(games, step, self.agent.start_episodes())
        else:
            self.state, self.play = self.functions.compiled(_started, self.envs, donated=1, seldom=True)(self.state)

    def advance(self, until_steps: int) -> None:
        while self._guide and self.steps < min(until_steps, self.agent.schedule.warmup_steps - self.agent.envs + 1):
            self.state, games, step = self.functions.compiled(_stepped, self.envs, donated=1)(self.state, self.play)
            self._follow(games, step, self.play.episodes)
        self.state, self.play = self._advance(self.state, self.play, np.int32(until_steps))

    def _follow(self, games: Any, step: VectorStep, episodes: EpisodeState) -> None:
        assert self._guide is not None
        self._guide.steps = self.steps
        action = self._guide.act(jax.device_get(step))
        self.state, self.play = self.functions.compiled(_seen, donated=1)(self.state, games, episodes, step, action)

    def snapshot(self) -> Snapshot:
        return {name: np.array(storable(array)) for name, array in named_arrays(_as_stored(self.play)).items()}

    def restore(self, snapshot: Snapshot) -> bool:
        """Fails where the environment's state has another layout than it had."""
        layout = _as_stored(jax.eval_shape(partial(_started, self.agent, self.envs), self.state)[1])
        wanted = {name: jax.eval_shape(storable, like) for name, like in named_arrays(layout).items()}
        if first_difference(snapshot, wanted):
            return False
        arrays = jax.tree.map(as_before, with_arrays(layout, jax.tree.map(jnp.array, snapshot)), layout)
        self.play = Play(arrays.pop("envs"), arrays.pop("action"), EpisodeState(**arrays))
        return True


def _started(agent: PureAgent, envs: JaxEnvs, state: AgentState) -> tuple[AgentState, Play]:
    games, step = _reset(agent, envs, state)
    return _seen(agent, state, games, agent.start_episodes(), step)


def _reset(agent: PureAgent, envs: JaxEnvs, state: AgentState) -> tuple[Any, VectorStep]:
    return envs.reset(_seeds(agent, state), state.steps)


def _stepped(agent: PureAgent, envs: JaxEnvs, state: AgentState, play: Play) -> tuple[AgentState, Any, VectorStep]:
    state = state._replace(steps=state.steps + agent.envs)
    return state, *envs.step(play.envs, play.action, _seeds(agent, state), state.steps)


def advanced(agent: PureAgent, envs: JaxEnvs, block: int, state: AgentState, play: Play, until_steps: Array) -> Carry:
    """Trains up to a step count. Where it can, it runs `block` vector steps in a loop of static length."""

    def stepped(learn: Callable[[AgentState], AgentState], carry: Carry) -> Carry:
        state, games, step = _stepped(agent, envs, *carry)
        state, play = _seen(agent, state, games, carry[1].episodes, step)
        return learn(state), play

    carry = state, play
    if block and (updates := agent.schedule.steady_updates(agent.envs)):
        steadily = partial(stepped, partial(repeated, updates, agent.update))

        def fits(carry: Carry) -> Array:
            return (carry[0].steps >= agent.schedule.warmup_steps) & (
                carry[0].steps + block * agent.envs <= until_steps
            )

        carry = lax.while_loop(fits, partial(repeated, block, steadily), carry)
    return lax.while_loop(lambda carry: carry[0].steps < until_steps, partial(stepped, agent.catch_up), carry)


def _seen(
    agent: PureAgent,
    state: AgentState,
    games: Any,
    episodes: EpisodeState,
    step: VectorStep,
    given: Action | None = None,
) -> tuple[AgentState, Play]:
    params, rng = agent.acting_params(state), KeySequence(state.seed, state.steps)
    last_action = agent.last_action(params, episodes, step, rng) if agent.needs_last_actions else None
    episodes, action = agent.act(params, episodes, step, rng)
    if given is not None:
        episodes, action = agent.played(episodes, given), given
    fault = state.fault.noted(state.steps, exploration=jnp.any(action == agent.task.actions.unknown))
    return agent.observe(state._replace(fault=fault), step, action, last_action), Play(games, action, episodes)


def _seeds(agent: PureAgent, state: AgentState) -> Seeds:
    # An odd stride gives every environment a different seed.
    return state.seed + jnp.arange(1, agent.num_envs + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
