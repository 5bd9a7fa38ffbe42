"""The loop that learns from a dataset, without acting."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fractile.agents.agent import HELD_OUT, AgentState, PureAgent
from fractile.agents.learner import LearnerState
from fractile.errors import without_warnings
from fractile.kernels.inline import inline_device
from fractile.kernels.xla_options import block_length
from fractile.networks.architecture import named_arrays
from fractile.offline.datasets.dataset import Dataset, Episode
from fractile.offline.datasets.held_out import split_steps
from fractile.timestep import VectorStep
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.loops.loop import Loop
from fractile.training.storage.state_files import as_before, storable

_DATASET_BLOCK = 256


class DatasetLoop(Loop):
    """Fills the replay once. Steps then only pace the updates."""

    def __init__(
        self, functions: CompiledFunctions, state: AgentState, dataset: Dataset | None, held_out: float = 0
    ) -> None:
        super().__init__(functions, state)
        self._dataset, self._held_out = dataset, held_out
        self._learn = functions.compiled(_learned, block_length(), donated=1)

    def start(self) -> None:
        assert self._dataset is not None
        for is_held_out in (False, True) if self._held_out else (False,):
            vector_steps = split_steps(self._dataset, self.agent.task, self._held_out, is_held_out)
            self.state = filled(self.functions, self.state, vector_steps, HELD_OUT if is_held_out else "")
        learners = {name: self._with_ranges(name, own) for name, own in self.state.learners.items()}
        self.state = self.state._replace(learners=learners)

    def _with_ranges(self, name: str, state: LearnerState) -> LearnerState:
        """Fits the range of inputs in which the dataset took each action, if the network keeps such ranges."""
        network = self.agent.learners[name].architecture.bind(jax.device_get(state.params))
        if not self._dataset or not (ranges := getattr(network.behaviour, "ranges", None)):
            return state
        steps = []
        with without_warnings():
            for step, actions in split_steps(self._dataset, self.agent.task, self._held_out, False):
                kept = tuple(step.obs[place] for place in ranges.places), actions, step.mask
                steps.append(jax.tree.map(lambda array, at=~step.ended: array[at], kept))
        fitted = ranges.fitted(*jax.tree.map(lambda *arrays: np.concatenate(arrays), *steps))
        return state._replace(params=state.params | jax.device_put(named_arrays(fitted, "behaviour.ranges.")))

    def advance(self, until_steps: int) -> None:
        self.state = self._learn(self.state, np.int32(until_steps))


def _learned(agent: PureAgent, block: int, state: AgentState, steps: Array) -> AgentState:
    return agent.catch_up(state._replace(steps=steps), block)


def filled(functions: CompiledFunctions, state: AgentState, episodes: Iterator[Episode], replay: str) -> AgentState:
    """Stores the episodes in that replay, or with no name in all that an actor feeds.

    Each row takes several small kernels, so a GPU's replay is filled on the host.
    """
    if not block_length():
        return _filled(functions, state, episodes, replay)
    on_host = _filled(functions.on(inline_device()), _moved(state, inline_device()), episodes, replay)
    return _moved(on_host, None)


def _filled(functions: CompiledFunctions, state: AgentState, episodes: Iterator[Episode], replay: str) -> AgentState:
    store, stats = functions.compiled(_stored, replay, donated=1), jax.tree.map(np.array, state.episode_stats)
    for block in _blocks(_with_closing_step(episodes)):
        state = jax.block_until_ready(store(state, *block))  # Waiting keeps blocks from piling up in memory.
    return state._replace(episode_stats=jax.tree.map(jnp.array, stats))


def _moved(state: AgentState, device: jax.Device | None) -> AgentState:
    """It frees each array as it goes, so that no device holds the replay twice."""

    def moved(array: Array) -> Array:
        copy = np.array(storable(array))
        if isinstance(array, Array):
            array.delete()
        return as_before(jax.device_put(copy, device), array)

    return jax.tree.map(moved, state)


def _stored(agent: PureAgent, replay: str, state: AgentState, vector_steps: VectorStep, actions: Array) -> AgentState:
    if replay:
        agent = replace(agent, envs=1, feeds={replay: next(iter(agent.feeds.values()))})

    def store(state: AgentState, one: tuple[VectorStep, Array]) -> tuple[AgentState, None]:
        return agent.observe(state, *one, None), None

    return lax.scan(store, state, (vector_steps, actions))[0]


def _with_closing_step(episodes: Iterator[Episode]) -> Iterator[Episode]:
    """Appends a reset, since the replay fills in an episode's Monte Carlo returns only when the next begins."""
    for episode in episodes:
        yield episode
    yield _rows(episode, 0, 1)


def _blocks(episodes: Iterator[Episode]) -> Iterator[Episode]:
    """The same steps in blocks of one length. The last is padded with zeros, in which nothing steps or restarts."""
    parts, room = [], _DATASET_BLOCK
    for episode in episodes:
        first, length = 0, len(episode[1])
        while first < length:
            count = min(room, length - first)
            parts.append(_rows(episode, first, first + count))
            first, room = first + count, room - count
            if not room:
                yield _joined(parts)
                parts, room = [], _DATASET_BLOCK
    yield _joined([*parts, jax.tree.map(lambda array: np.zeros((room, *array.shape[1:]), array.dtype), episode)])


def _rows(episode: Episode, first: int, end: int) -> Episode:
    return jax.tree.map(lambda array: array[first:end], episode)


def _joined(parts: list[Episode]) -> Episode:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
