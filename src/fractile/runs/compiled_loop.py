"""The loop for pure JAX environments. A whole chunk of ticks is one compiled call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fractile.agents.actor import EpisodeState
from fractile.agents.agent import AgentState, PureAgent
from fractile.envs.jax_envs import JaxEnvs, Seeds
from fractile.envs.vector_env import Snapshot
from fractile.kernels.xla_options import Options
from fractile.maths.randomness import Stream
from fractile.networks.architecture import named_arrays, with_arrays
from fractile.runs.loop import Loop
from fractile.storage.checkpoint import first_difference
from fractile.storage.state_files import as_before, storable
from fractile.timestep import Played, Tick


class Play(NamedTuple):
    """The episodes under way."""

    envs: Any
    action: Played
    episodes: EpisodeState


def _as_stored(play: Play) -> dict[str, Any]:
    return {"envs": play.envs, "action": play.action, **play.episodes._asdict()}


class CompiledLoop(Loop):
    def __init__(self, agent: PureAgent, state: AgentState, options: Options, envs: JaxEnvs) -> None:
        super().__init__(agent, state, options)
        self._envs = envs
        self._advance = self.compiled(self.advanced, donate_argnums=(0, 1))

    def start(self) -> None:
        self.state, self.play = jax.jit(self.started, donate_argnums=0)(self.state)

    def advance(self, until_steps: int) -> None:
        self.state, self.play = self._advance(self.state, self.play, np.int32(until_steps))

    def snapshot(self) -> Snapshot:
        return {name: np.array(storable(array)) for name, array in named_arrays(_as_stored(self.play)).items()}

    def restore(self, snapshot: Snapshot) -> bool:
        """Fails where the environment's state has another layout than it had."""
        layout = _as_stored(jax.eval_shape(self.started, self.state)[1])
        wanted = {name: jax.eval_shape(storable, like) for name, like in named_arrays(layout).items()}
        if first_difference(snapshot, wanted):
            return False
        arrays = jax.tree.map(as_before, with_arrays(layout, jax.tree.map(jnp.array, snapshot)), layout)
        self.play = Play(arrays.pop("envs"), arrays.pop("action"), EpisodeState(**arrays))
        return True

    def started(self, state: AgentState) -> tuple[AgentState, Play]:
        envs, tick = self._envs.reset(self._seeds(state), state.steps)
        return self._seen(state, envs, self.agent.start_episodes(), tick)

    def advanced(self, state: AgentState, play: Play, until_steps: Array) -> tuple[AgentState, Play]:
        def tick_once(carry: tuple[AgentState, Play]) -> tuple[AgentState, Play]:
            state, play = carry
            state = state._replace(steps=state.steps + self.agent.envs)
            envs, tick = self._envs.step(play.envs, play.action, self._seeds(state), state.steps)
            state, play = self._seen(state, envs, play.episodes, tick)
            return self.agent.catch_up(state), play

        return lax.while_loop(lambda carry: carry[0].steps < until_steps, tick_once, (state, play))

    def _seen(self, state: AgentState, envs: Any, episodes: EpisodeState, tick: Tick) -> tuple[AgentState, Play]:
        agent, params, stream = self.agent, self.agent.acting_params(state), Stream(state.seed, state.steps)
        last_action = agent.last_action(params, episodes, tick, stream) if agent.needs_last_actions else None
        episodes, action = agent.act(params, episodes, tick, stream)
        state = state._replace(
            fault=state.fault.noted(state.steps, exploration=jnp.any(action == agent.task.actions.unknown))
        )
        return agent.observe(state, tick, action, last_action), Play(envs, action, episodes)

    def _seeds(self, state: AgentState) -> Seeds:
        # An odd stride gives every lane another seed.
        return state.seed + jnp.arange(1, self.agent.lanes + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
