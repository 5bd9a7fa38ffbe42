"""`fractile.load`."""

import jax

from fractile.agent_spec import Agent, named_agent, own_parts
from fractile.building.learners import build_actor
from fractile.building.own_parts import reaches
from fractile.errors import FractileError, Location, suggestion
from fractile.policies.policy import Policy
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.storage.checkpoint import Checkpoint, stored_params
from fractile.storage.folder import RunFolder

_ROLES_IN_A_POLICY = ("torso", "head", "risk")


def load(run: Location, *, learner: str = "active", best: bool = False, agent: Agent | str | None = None) -> Policy:
    """The policy in a run folder. It needs no environment, and executes nothing from the folder.

    Args:
        run: The folder.
        learner: "active" or, in a tandem run, "passive".
        best: The best evaluated policy, in place of the latest.
        agent: The `fractile.Agent` that the run was trained with, if it had a torso, a head or a risk of your own.
    """
    folder, parts = RunFolder.existing(run), own_parts(named_agent(agent))
    Checkpoint(folder)
    settings = folder.settings()
    if learner not in settings.learners:
        raise FractileError(f"{folder.path} has no learner {learner!r}. {suggestion(learner, settings.learners)}")
    folder.check_parts(parts, [role for role in _ROLES_IN_A_POLICY if reaches(role, learner, settings)])
    actor = build_actor(settings, learner, folder.task(), parts)
    params, step = stored_params(folder, learner, best, actor.architecture.shapes)
    return Policy(PolicyRecord(PolicyFunctions(actor), jax.device_put(params), settings, learner, step, folder.parts()))
