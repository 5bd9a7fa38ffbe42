"""The contract of a loop, which drives an agent.

A tick is always the same: the environments step, the agent chooses its next actions, the replay stores the tick, and
the agent makes the updates that are due. So where a loop pauses changes nothing.
"""

import abc

from fractile.agents.agent import AgentState
from fractile.envs.vector_env import Snapshot
from fractile.envs.wrappers import Statistics
from fractile.training.loops.compiled_functions import Programs


class Loop(abc.ABC):
    def __init__(self, programs: Programs, state: AgentState) -> None:
        self.agent, self.programs, self.state = programs.agent, programs, state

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

    def info_means(self) -> dict[str, float]:
        """Of the training episodes that have ended since the last call."""
        return {}

    def statistics(self) -> Statistics:
        """What the environment's wrappers have learned."""
        return {}

    def adopt(self, statistics: Statistics) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass
