"""What drives an agent: the contract, and the loop that learns from a dataset.

A tick is always the same: the environments step, the agent chooses its next actions, the replay stores the tick, and
the agent makes the updates that are due. So where a loop pauses changes nothing.
"""

import abc

import jax
import numpy as np
from jax import Array, lax

from fractile.agents.agent import Agent, AgentState
from fractile.envs.bank import Snapshot
from fractile.envs.datasets import Dataset
from fractile.timestep import Tick

_DATASET_BLOCK = 64


class Loop(abc.ABC):
    def __init__(self, agent: Agent, state: AgentState) -> None:
        self.agent, self.state = agent, state

    @property
    def steps(self) -> int:
        return int(self.state.steps)

    @abc.abstractmethod
    def start(self) -> None:
        """Begins new episodes. Any that were under way end as if truncated."""

    @abc.abstractmethod
    def advance(self, until_steps: int) -> None:
        """Runs whole ticks until the step count is at least this."""

    def snapshot(self) -> Snapshot:
        """What the loop needs beside the agent's state to go on."""
        return {}

    def restore(self, snapshot: Snapshot) -> bool:
        """In place of `start`. Says whether the environments are back where they were."""
        return True

    def close(self) -> None:  # noqa: B027
        pass


class DatasetLoop(Loop):
    """Fills the replay once. Steps then only pace the updates."""

    def __init__(self, agent: Agent, state: AgentState, dataset: Dataset | None) -> None:
        super().__init__(agent, state)
        self._dataset = dataset
        self._learn = jax.jit(lambda state, steps: agent.catch_up(state._replace(steps=steps)), donate_argnums=0)

    def start(self) -> None:
        assert self._dataset is not None
        store = jax.jit(self._stored, donate_argnums=0)
        for episode in self._dataset.ticks(self.agent.task):
            for first in range(0, len(episode[1]), _DATASET_BLOCK):
                self.state = store(self.state, *jax.tree.map(lambda array: _block(array, first), episode))  # noqa: B023
        # Monte Carlo returns are filled in when the next episode begins, so one more begins here.
        ticks, actions = jax.tree.map(lambda array: _block(array[:1], 0), episode)
        self.state = store(self.state, ticks, actions)
        self.state = self.state._replace(scoreboard=self.state.scoreboard.cleared())

    def advance(self, until_steps: int) -> None:
        self.state = self._learn(self.state, np.int32(until_steps))

    def _stored(self, state: AgentState, ticks: Tick, actions: Array) -> AgentState:
        def store(state: AgentState, one: tuple[Tick, Array]) -> tuple[AgentState, None]:
            return self.agent.observe(state, *one, None), None

        return lax.scan(store, state, (ticks, actions))[0]


def _block(array: np.ndarray, first: int) -> np.ndarray:
    """Zeros fill a short block. They make ticks in which nothing steps or restarts."""
    part = array[first : first + _DATASET_BLOCK]
    return np.pad(part, [(0, _DATASET_BLOCK - len(part))] + [(0, 0)] * (part.ndim - 1))
