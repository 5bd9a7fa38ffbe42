"""`fractile.load`."""

import jax

from fractile.agent_spec import Agent, named_agent, part_names
from fractile.agents.policy import Policy, PolicyFunctions
from fractile.errors import FractileError, Location, suggestion
from fractile.presets.build import build_architecture
from fractile.storage.checkpoint import Checkpoint, stored_params
from fractile.storage.folder import RunFolder


def load(run: Location, *, learner: str = "active", best: bool = False, agent: Agent | str | None = None) -> Policy:
    """The policy in a run folder. It needs no environment, and executes nothing from the folder.

    Args:
        run: The folder.
        learner: "active" or, in a tandem run, "passive".
        best: The best evaluated policy, in place of the latest.
        agent: The `fractile.Agent` that the run was trained with, if it had a torso or a head of your own.
    """
    folder, parts = RunFolder.existing(run), named_agent(agent)
    Checkpoint(folder)
    settings = folder.settings()
    if learner not in settings.learners:
        raise FractileError(f"{folder.path} has no learner {learner!r}. {suggestion(learner, settings.learners)}")
    folder.check_parts(part_names(parts), roles=("torso", "head") if learner == "active" else ("torso",))
    architecture = build_architecture(settings, learner, folder.task(), parts)
    params, step = stored_params(folder, learner, best, architecture.shapes)
    return Policy(PolicyFunctions(architecture), jax.device_put(params), settings, step)
