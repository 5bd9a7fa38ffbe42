"""`fractile.load`."""

import os
from dataclasses import replace
from pathlib import Path

import jax

from fractile.config.agent_spec import Agent, named_agent, own_parts
from fractile.config.building.own_parts import Parts, reaches
from fractile.config.part_names import check_same_parts, name_in
from fractile.errors import FractileError, Location, suggestion, users_path
from fractile.policies.forecaster import forecaster_from
from fractile.policies.policy import Policy
from fractile.policies.policy_file import read_policy
from fractile.policies.record import ROLES_IN_A_POLICY, PolicyFunctions, PolicyRecord
from fractile.system.jax_process import check_not_forked
from fractile.training.storage.checkpoint import Checkpoint, first_difference, stored_policy
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import warn_of_lost_rows


def load(
    run: Location, *, learner: str = "active", best: bool | None = None, agent: Agent | str | None = None
) -> Policy:
    """The policy in a run folder or a file. It needs no environment, and executes nothing that it reads.

    Args:
        run: The folder, also of a run that is training, or a file that `policy.save` wrote.
        learner: "active" or, in a tandem run, "passive".
        best: True for the best evaluated policy, and False for the latest. By default it is the one that `train` gave.
        agent: The `fractile.Agent` that the run was trained with, if it had a custom torso, core, head, critic,
            selector or risk measure.
    """
    check_not_forked()
    path, parts = users_path(run, "A run folder"), own_parts(named_agent(agent))
    if os.path.isfile(path):  # noqa: PTH113  # Path's own method raises on a name that is too long.
        if best or learner != "active":
            raise FractileError(f"{path} holds one policy. best and learner choose among those of a run's folder.")
        return _from_file(path, parts)
    folder = RunFolder.existing(path)
    checkpoint, settings = Checkpoint(folder), folder.settings()
    warn_of_lost_rows(folder, checkpoint)
    if learner not in settings.learners:
        raise FractileError(f"{folder.path} has no learner {learner!r}. {suggestion(learner, settings.learners)}")
    folder.check_parts(parts, [role for role in ROLES_IN_A_POLICY if reaches(role, learner, settings)])
    functions = PolicyFunctions(settings, learner, folder.task(), parts)
    shapes = functions.actor.architecture.shapes
    params, statistics, step, arrays, fingerprints, check = stored_policy(folder, learner, best, shapes)
    with folder.reading("checkpoints"):
        forecaster = forecaster_from(arrays, functions.actor.architecture.skeleton)
    record = PolicyRecord(functions, jax.device_put(params), settings, learner, step, folder.parts(), statistics, True)
    return Policy(replace(record, forecaster=forecaster, fingerprints=fingerprints, check=check))


def _from_file(path: Path, parts: Parts) -> Policy:
    settings, task, learner, step, described, params, arrays, statistics, check = read_policy(path)
    roles = [role for role in ROLES_IN_A_POLICY if reaches(role, learner, settings)]
    check_same_parts(str(path), {role: name_in(text) for role, text in described.items()}, described, parts, roles)
    functions = PolicyFunctions(settings, learner, task, parts)
    if difference := first_difference(params, functions.actor.architecture.shapes):
        raise FractileError(f"{path} does not fit the parts that you gave: {difference}. Give those that it had.")
    record = PolicyRecord(functions, jax.device_put(params), settings, learner, step, described, statistics, True)
    forecaster = forecaster_from(arrays, functions.actor.architecture.skeleton)
    return Policy(replace(record, forecaster=forecaster, check=check))
