"""The loop for pure JAX environments. A whole chunk of ticks is one compiled call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fractile.agents.agent import Agent, AgentState
from fractile.envs.jax_envs import JaxEnvs, Seeds
from fractile.envs.vector_env import Snapshot
from fractile.maths.randomness import Stream
from fractile.networks.network import named_arrays, with_arrays
from fractile.replay.ring import PerLane
from fractile.runs.compiling import compiled
from fractile.runs.loop import Loop
from fractile.storage.state_files import as_before, storable
from fractile.timestep import Leaves, Tick


class Play(NamedTuple):
    """The episodes under way."""

    envs: Any
    stacks: Leaves
    action: PerLane


class CompiledLoop(Loop):
    def __init__(self, agent: Agent, state: AgentState, envs: JaxEnvs) -> None:
        super().__init__(agent, state)
        self._envs = envs
        self._advance = compiled(agent, self.advanced, donated=(0, 1))

    def start(self) -> None:
        self.state, self.play = jax.jit(self.started, donate_argnums=0)(self.state)

    def advance(self, until_steps: int) -> None:
        self.state, self.play = self._advance(self.state, self.play, np.int32(until_steps))

    def snapshot(self) -> Snapshot:
        return {name: np.array(storable(array)) for name, array in named_arrays(self.play).items()}

    def restore(self, snapshot: Snapshot) -> bool:
        """Fails where the environment's state has another layout than it had."""
        layout = jax.eval_shape(self.started, self.state)[1]
        wanted = {name: jax.eval_shape(storable, like) for name, like in named_arrays(layout).items()}
        if wanted != {name: jax.ShapeDtypeStruct(array.shape, array.dtype) for name, array in snapshot.items()}:
            return False
        arrays = with_arrays(layout, {name: jnp.array(array) for name, array in snapshot.items()})
        self.play = jax.tree.map(as_before, arrays, layout)
        return True

    def started(self, state: AgentState) -> tuple[AgentState, Play]:
        envs, tick = self._envs.reset(self._seeds(state), state.steps)
        return self._seen(state, envs, self.agent.stacking.start(tick.obs, jnp), tick)

    def advanced(self, state: AgentState, play: Play, until_steps: Array) -> tuple[AgentState, Play]:
        def tick_once(carry: tuple[AgentState, Play]) -> tuple[AgentState, Play]:
            state, play = carry
            state = state._replace(steps=state.steps + self.agent.envs)
            envs, tick = self._envs.step(play.envs, play.action, self._seeds(state), state.steps)
            state, play = self._seen(state, envs, play.stacks, tick)
            return self.agent.catch_up(state), play

        return lax.while_loop(lambda carry: carry[0].steps < until_steps, tick_once, (state, play))

    def _seen(self, state: AgentState, envs: Any, stacks: Leaves, tick: Tick) -> tuple[AgentState, Play]:
        agent, params, stream = self.agent, self.agent.acting_params(state), Stream(state.seed, state.steps)
        last_action = None
        if agent.needs_last_actions:
            reached = agent.stacking.push(stacks, tick.next_obs, jnp)
            last_action = agent.act(params, stream.within("last"), reached, tick.next_mask)
        stacks = agent.stacking.advance(stacks, tick.obs, tick.restarted, jnp)
        action = agent.act(params, stream, stacks, tick.mask)
        return agent.observe(state, tick, action, last_action), Play(envs, stacks, action)

    def _seeds(self, state: AgentState) -> Seeds:
        # An odd stride gives every lane another seed.
        return state.seed + jnp.arange(1, self.agent.lanes + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
