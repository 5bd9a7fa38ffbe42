"""How much RAM a run needs, and whether it fits."""

import math

from fractile.agents.agent import PureAgent
from fractile.config.settings.flat import Settings
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileError
from fractile.networks.heads import Head
from fractile.networks.implicit_heads import ImplicitHead, ProposedHead
from fractile.system import ram
from fractile.system.ram import size_text

_WORKING_BYTES = 600_000_000  # For compilation, the rest of an update and a checkpoint's shard.


def replay_bytes(agent: PureAgent) -> int:
    return sum(replay.size_in_bytes() for replay in agent.replays.values())


def room_for_replay(agent: PureAgent, settings: Settings) -> int:
    """Each weight is held six times: itself, its target, its gradient, two moments and a copy to save."""
    shapes = [array.shape for learner in agent.learners.values() for array in learner.architecture.shapes.values()]
    learning = 6 * 4 * sum(map(math.prod, shapes)) + max(
        _update_bytes(agent, settings, name) for name in agent.learners
    )
    if learning > (available := ram.available_bytes()):
        raise FractileError(
            f"Training this network needs {size_text(learning)}, and this process may use {size_text(available)}. "
            f"Lower batch_size, hidden, filters or quantiles.{agent.task.observations.advice_if_large()}"
        )
    return max(available - learning - _WORKING_BYTES, (available - learning) // 4)


def rows_per_transition(head: Head, settings: LearnerSettings) -> int:
    """The heads that are functions of the level run their layers once for each."""
    return settings.quantiles if isinstance(head, ImplicitHead | ProposedHead) else 1


def _update_bytes(agent: PureAgent, settings: Settings, learner: str) -> int:
    """The least that a batch takes: its inputs, its layers' outputs, and its pairs of quantiles."""
    own, head = settings.learners[learner], agent.learners[learner].architecture.skeleton.head
    atoms = own.quantiles if head.offers_distribution else 1
    inputs = 2 * settings.run.frame_stack * sum(leaf.inputs for leaf in agent.task.observations.leaves)
    layers = sum(own.hidden) * rows_per_transition(head, own)
    return 4 * own.batch_size * (inputs + layers + atoms * (agent.task.actions.count + atoms))


def check_replay_fits(agent: PureAgent, settings: Settings, remedy: str) -> None:
    needed, room = replay_bytes(agent), room_for_replay(agent, settings)
    if needed > room:
        raise FractileError(
            f"The replay needs {size_text(needed)}, and there is memory for {size_text(room)}. {remedy}"
        )
