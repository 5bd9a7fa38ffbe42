"""How the host loop chooses actions: after each update, or beside it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32

from fractile.agents.actor import EpisodeState
from fractile.agents.agent import AgentState, PureAgent
from fractile.agents.faults import fault_error
from fractile.envs.vector_env import Actions, Snapshot, reset_step
from fractile.kernels.inline import inline_device, mirrored
from fractile.kernels.packing import Packed, Packing
from fractile.maths.randomness import KeySequence
from fractile.networks.architecture import Params, named_arrays, with_arrays
from fractile.timestep import Action, VectorStep
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.storage.state_files import host_copy

Clock = UInt32[np.ndarray | Array, "2"]  # The seed and the step count, as one argument.
Read = AgentState | dict[str, Params]  # What acting is given: the whole state, or a copy of its weights.


class HostActing:
    """Acts with the newest weights, so it waits for each update to end."""

    def __init__(self, functions: CompiledFunctions, state: AgentState) -> None:
        self._agent, self._device, self._seed = functions.agent, functions.device, int(state.seed)
        packing = Packing.of(self._read_of(state))
        self._act, self._last_action = functions.compiled(_acted, packing), functions.compiled(_last_action, packing)
        agent, actions = self._agent, self._agent.task.actions
        self._needs_last_actions, self._no_action = agent.needs_last_actions, actions.unknown
        self._unknown = np.full((agent.num_envs, *actions.number_shape), actions.unknown, actions.number_type)
        self._remembers = any(actor.stacking.size > 1 or actor.state_size for actor in agent.actors.values())

    def start(self) -> None:
        self._episodes = jax.device_put(self._first_episodes(), self._device)

    def chosen(self, state: Packed, step: VectorStep, steps: int) -> tuple[Actions, Actions]:
        """The actions to play, and those at the last observations of the episodes that ended."""
        if step.mask is not None and (~step.mask.any(axis=1) & (step.restarted | ~step.ended)).any():
            raise fault_error("mask", steps)  # At once, or the environment would be sent an illegal action.
        (params, shown, clock), last_action = self._inputs(state, step, steps), self._unknown
        if self._needs_last_actions and step.ended.any():
            last_action = np.asarray(self._last_action(params, self._episodes, step._replace(infos=None), clock))
        self._episodes, action = self._act(params, self._episodes, shown, clock)
        action = np.asarray(action)
        if self._no_action in action.ravel().tolist():
            raise fault_error("exploration", steps)
        return action, last_action

    def played(self, action: Actions) -> None:
        if self._episodes is not None and self._episodes.memory is not None:
            self._episodes = jax.device_put(self._agent.played(self._episodes, action, np), self._device)

    def updated(self, weights: Any) -> None:
        pass

    def snapshot(self) -> Snapshot:
        return host_copy(named_arrays(self._episodes or self._agent.start_episodes()))

    def restore(self, snapshot: Snapshot) -> None:
        self._episodes = jax.device_put(with_arrays(self._first_episodes(), snapshot), self._device)

    def _read_of(self, state: AgentState) -> Read:
        return state

    def _first_episodes(self) -> EpisodeState | None:
        """None where the actors remember nothing, so that no call passes it."""
        return self._agent.start_episodes() if self._remembers else None

    def _shown_of(self, step: VectorStep) -> VectorStep:
        return VectorStep.showing(step.obs, step.mask, *((step.restarted, step.reward) if self._remembers else ()))

    def _inputs(self, state: Packed, step: VectorStep, steps: int) -> tuple[Packed, VectorStep, Clock]:
        return state, self._shown_of(step), np.array([self._seed, steps], np.uint32)


class OverlappedActing(HostActing):
    """Acts with the weights from before the latest updates, even if those have ended, so that a run is reproducible."""

    def __init__(self, functions: CompiledFunctions, state: AgentState) -> None:
        super().__init__(functions.on(inline_device()), state)
        weights, num_envs, task = packed_weights(self._agent, state, np), self._agent.num_envs, self._agent.task
        obs = tuple(np.zeros((num_envs, *leaf.shape), leaf.dtype) for leaf in task.observations.leaves)
        mask = np.zeros((num_envs, task.actions.mask_size), bool) if task.masked else None
        shown = self._shown_of(reset_step(obs, mask))
        clock = np.array([self._seed, 0], np.uint32)
        (self._weights, self._shown, self._clock), self._mirror = mirrored((weights, shown, clock))
        self._params, self._coming = Packing.of(self._read_of(state)).unpacked(self._weights, np), weights

    def updated(self, weights: Packed) -> None:
        """Takes on the weights of the update before, which has had a whole period to finish."""
        ready, self._coming = self._coming, weights
        for kept, array in zip(jax.tree.leaves(self._weights), jax.tree.leaves(ready)):
            kept[...] = array

    def snapshot(self) -> Snapshot:
        return super().snapshot() | host_copy(named_arrays(self._params, "acting."))

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        for name, array in named_arrays(self._params, "acting.").items():
            array[...] = snapshot.get(name, array)

    def _read_of(self, state: AgentState) -> Read:
        return self._agent.acting_params(state)

    def _inputs(self, state: Packed, step: VectorStep, steps: int) -> tuple[Packed, VectorStep, Clock]:
        shown, self._clock[1] = self._shown, steps
        if self._remembers:
            shown.restarted[...], shown.reward[...] = step.restarted, step.reward
        for kept, frames in zip(shown.obs, step.obs):
            kept[...] = frames
        if shown.mask is not None:
            shown.mask[...] = step.mask
        return self._mirror


def packed_weights(agent: PureAgent, state: AgentState, xp: Any = jnp) -> Packed:
    """Copies of those that act."""
    params = jax.tree.map(xp.array, agent.acting_params(state))
    return Packing.of(params).packed(params, xp)


def _acted(
    agent: PureAgent, packing: Packing, read: Packed, episodes: EpisodeState | None, step: VectorStep, clock: Clock
) -> tuple[EpisodeState | None, Action]:
    params = _params(agent, packing.unpacked(read))
    after, action = agent.act(params, episodes or agent.start_episodes(), step, _key_sequence(clock))
    return episodes and after, action


def _last_action(
    agent: PureAgent, packing: Packing, read: Packed, episodes: EpisodeState | None, step: VectorStep, clock: Clock
) -> Action:
    params = _params(agent, packing.unpacked(read))
    return agent.last_action(params, episodes or agent.start_episodes(), step, _key_sequence(clock))


def _params(agent: PureAgent, read: Read) -> dict[str, Params]:
    return agent.acting_params(read) if isinstance(read, AgentState) else read


def _key_sequence(clock: Clock) -> KeySequence:
    return KeySequence(jnp.asarray(clock[0]), jnp.asarray(clock[1], jnp.int32))
