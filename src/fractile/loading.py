"""`fractile.load`."""

from dataclasses import replace

import jax

from fractile.agent_spec import Agent, named_agent, own_parts
from fractile.building.own_parts import reaches
from fractile.errors import FractileError, Location, suggestion
from fractile.policies.forecaster import forecaster_from
from fractile.policies.policy import Policy
from fractile.policies.record import ROLES_IN_A_POLICY, PolicyFunctions, PolicyRecord
from fractile.storage.checkpoint import Checkpoint, stored_policy
from fractile.storage.folder import RunFolder
from fractile.storage.logs import warn_of_lost_rows


def load(run: Location, *, learner: str = "active", best: bool = False, agent: Agent | str | None = None) -> Policy:
    """The policy in a run folder. It needs no environment, and executes nothing from the folder.

    Args:
        run: The folder.
        learner: "active" or, in a tandem run, "passive".
        best: The best evaluated policy, in place of the latest.
        agent: The `fractile.Agent` that the run was trained with, if it had a torso, core, head or a risk of your own.
    """
    folder, parts = RunFolder.existing(run), own_parts(named_agent(agent))
    checkpoint, settings = Checkpoint(folder), folder.settings()
    warn_of_lost_rows(folder, checkpoint)
    if learner not in settings.learners:
        raise FractileError(f"{folder.path} has no learner {learner!r}. {suggestion(learner, settings.learners)}")
    folder.check_parts(parts, [role for role in ROLES_IN_A_POLICY if reaches(role, learner, settings)])
    functions = PolicyFunctions(settings, learner, folder.task(), parts)
    params, statistics, step, arrays = stored_policy(folder, learner, best, functions.actor.architecture.shapes)
    with folder.reading("checkpoints"):
        forecaster = forecaster_from(arrays, functions.actor.architecture.skeleton)
    record = PolicyRecord(functions, jax.device_put(params), settings, learner, step, folder.parts(), statistics, True)
    return Policy(replace(record, forecaster=forecaster))
