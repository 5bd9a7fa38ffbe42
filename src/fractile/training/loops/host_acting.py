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
from fractile.maths.randomness import KeySequence
from fractile.networks.architecture import Params, named_arrays, with_arrays
from fractile.timestep import Action, VectorStep
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.storage.state_files import host_copy

Clock = UInt32[np.ndarray | Array, "2"]  # The seed and the step count, as one argument.


class HostActing:
    """Acts with the newest weights, so it waits for each update to end."""

    def __init__(self, functions: CompiledFunctions, state: AgentState) -> None:
        self._agent, self._device, self._seed = functions.agent, functions.device, int(state.seed)
        self._act, self._last_action = functions.compiled(_acted), functions.compiled(_last_action)
        agent, actions = self._agent, self._agent.task.actions
        self._needs_last_actions, self._no_action = agent.needs_last_actions, actions.unknown
        self._unknown = np.full((agent.num_envs, *actions.number_shape), actions.unknown, actions.number_type)
        self._remembers = any(actor.stacking.size > 1 or actor.state_size for actor in agent.actors.values())

    def start(self) -> None:
        self._episodes = jax.device_put(self._first_episodes(), self._device)

    def chosen(self, state: AgentState, step: VectorStep, steps: int) -> tuple[Actions, Actions]:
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

    def _first_episodes(self) -> EpisodeState | None:
        """None where the actors remember nothing, so that no call passes it."""
        return self._agent.start_episodes() if self._remembers else None

    def _shown_of(self, step: VectorStep) -> VectorStep:
        return VectorStep.showing(step.obs, step.mask, *((step.restarted, step.reward) if self._remembers else ()))

    def _inputs(self, state: AgentState, step: VectorStep, steps: int) -> tuple[dict[str, Params], VectorStep, Clock]:
        return self._agent.acting_params(state), self._shown_of(step), np.array([self._seed, steps], np.uint32)


class OverlappedActing(HostActing):
    """Acts with the weights from before the latest updates, even if those have ended, so that a run is reproducible."""

    def __init__(self, functions: CompiledFunctions, state: AgentState) -> None:
        super().__init__(functions.on(inline_device()), state)
        agent, params = self._agent, jax.device_get(self._agent.acting_params(state))
        num_envs, task = agent.num_envs, agent.task
        obs = tuple(np.zeros((num_envs, *leaf.shape), leaf.dtype) for leaf in task.observations.leaves)
        mask = np.zeros((num_envs, task.actions.mask_size), bool) if task.masked else None
        shown = self._shown_of(reset_step(obs, mask))
        clock = np.array([self._seed, 0], np.uint32)
        (self._params, self._shown, self._clock), self._mirror = mirrored((params, shown, clock))
        self._arrays, self._coming = _by_type(self._params), flattened(params, np)

    def updated(self, weights: dict[str, Array]) -> None:
        """Takes on the weights of the update before, which has had a whole period to finish."""
        ready, self._coming = self._coming, weights
        for dtype, arrays in self._arrays.items():
            vector, end = np.asarray(ready[dtype]), 0
            for array in arrays:
                array[...] = vector[end : (end := end + array.size)].reshape(array.shape)

    def snapshot(self) -> Snapshot:
        return super().snapshot() | host_copy(named_arrays(self._params, "acting."))

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        for name, array in named_arrays(self._params, "acting.").items():
            array[...] = snapshot.get(name, array)

    def _inputs(self, state: AgentState, step: VectorStep, steps: int) -> tuple[dict[str, Params], VectorStep, Clock]:
        shown, self._clock[1] = self._shown, steps
        if self._remembers:
            shown.restarted[...], shown.reward[...] = step.restarted, step.reward
        for kept, frames in zip(shown.obs, step.obs):
            kept[...] = frames
        if shown.mask is not None:
            shown.mask[...] = step.mask
        return self._mirror


def flattened(params: dict[str, Params], xp: Any = jnp) -> dict[str, Any]:
    """One vector for each dtype, since a compiled call costs time for each array that it returns."""
    return {dtype: xp.concatenate([own.ravel() for own in arrays]) for dtype, arrays in _by_type(params).items()}


def _by_type(params: dict[str, Params]) -> dict[str, list[Any]]:
    arrays = jax.tree.leaves(params)
    return {name: [own for own in arrays if own.dtype.name == name] for name in {own.dtype.name for own in arrays}}


def _acted(
    agent: PureAgent, params: dict[str, Params], episodes: EpisodeState | None, step: VectorStep, clock: Clock
) -> tuple[EpisodeState | None, Action]:
    after, action = agent.act(params, episodes or agent.start_episodes(), step, _key_sequence(clock))
    return episodes and after, action


def _last_action(
    agent: PureAgent, params: dict[str, Params], episodes: EpisodeState | None, step: VectorStep, clock: Clock
) -> Action:
    return agent.last_action(params, episodes or agent.start_episodes(), step, _key_sequence(clock))


def _key_sequence(clock: Clock) -> KeySequence:
    return KeySequence(jnp.asarray(clock[0]), jnp.asarray(clock[1], jnp.int32))
