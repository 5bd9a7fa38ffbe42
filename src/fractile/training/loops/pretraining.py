"""Updates on the play of a rule, or on a dataset, before the agent first acts by itself."""

from dataclasses import replace

import jax
import numpy as np
from jax import Array

from fractile.agents.agent import LOGS, AgentState, BatchShare, PureAgent
from fractile.kernels.xla_options import block_length
from fractile.maths.schedules import UpdateSchedule
from fractile.system.deadline import Deadline
from fractile.training.loops.compiled_functions import CompiledFunctions

_CHUNK = 64  # Updates between two looks at the clock, which also lets Ctrl-C through.
_OTHER_DRAWS = np.uint32(0x5BD1E995)


def pretrained(functions: CompiledFunctions, state: AgentState, updates: int, deadline: Deadline) -> AgentState:
    """The run's own count of updates stays as it is, and so does every schedule."""
    learn = functions.compiled(_learned, block_length(), donated=1)
    for first in range(0, updates, _CHUNK):
        state = jax.block_until_ready(learn(state, np.int32(first), np.int32(min(first + _CHUNK, updates))))
        if deadline.left() <= 0:
            break
    return state


def _learned(agent: PureAgent, block: int, state: AgentState, first: Array, end: Array) -> AgentState:
    """Each learner takes its whole batch from the logs, or else its first replay, since the others may be empty."""
    data = {}
    for name, own in agent.data.items():
        replay = LOGS if LOGS in agent.replays else own.shares[0].replay
        data[name] = own._replace(shares=(BatchShare(replay, sum(share.size for share in own.shares), False),))
    early = replace(agent, schedule=UpdateSchedule(0, 0), data=data, couplings=())
    trial = state._replace(seed=state.seed ^ _OTHER_DRAWS, updates=first)
    trial = early.updated_until(end, trial, block)
    return trial._replace(seed=state.seed, updates=state.updates)
