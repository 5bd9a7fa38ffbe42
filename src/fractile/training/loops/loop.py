"""The contract of a loop, which drives an agent.

Every loop keeps one order: the environments step, the agent chooses its next actions, the replay stores the step, and
the agent runs the updates that are due. So where a loop pauses changes nothing.
"""

import abc

from fractile.agents.agent import AgentState
from fractile.envs.vector_env import Snapshot
from fractile.envs.wrappers import Statistics
from fractile.system.deadline import Deadline
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.loops.pretraining import pretrained


class Loop(abc.ABC):
    def __init__(self, functions: CompiledFunctions, state: AgentState) -> None:
        self.agent, self.functions, self.state = functions.agent, functions, state

    @property
    def steps(self) -> int:
        return int(self.state.steps)

    @abc.abstractmethod
    def start(self) -> None:
        """Begins new episodes. Any that were under way end as if truncated."""

    @abc.abstractmethod
    def advance(self, until_steps: int) -> None:
        """Runs whole vector steps until the step count is at least this."""

    def pretrain(self, updates: int, deadline: Deadline) -> None:
        self.state = pretrained(self.functions, self.state, updates, deadline)

    def snapshot(self) -> Snapshot:
        """What the loop needs beside the agent's state to go on."""
        return {}

    def restore(self, snapshot: Snapshot) -> bool:
        """Called in place of `start` on a resume. Returns whether the environments were restored exactly."""
        return True

    def info_means(self) -> dict[str, float]:
        """The mean `info` values of the training episodes that have ended since the last call."""
        return {}

    def statistics(self) -> Statistics:
        """The running statistics of the environment's normalising wrappers."""
        return {}

    def adopt(self, statistics: Statistics) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass
