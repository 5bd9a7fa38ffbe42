"""Whether a learner's settings suit its kind of actions."""

from fractile.config.building.own_parts import Parts
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileError
from fractile.spaces.task import Task


def takes_action_as_input(settings: LearnerSettings, parts: Parts) -> bool:
    return bool(settings.critics) or "critic" in parts


def check_suits_actions(settings: LearnerSettings, task: Task, parts: Parts) -> None:
    is_input = takes_action_as_input(settings, parts)
    if task.is_factored and not is_input:
        raise FractileError("These actions are too many to list, so a critic must take them as input. Set critics = 2.")
    needs_outputs = {"dueling": settings.dueling, "exploration = information": settings.exploration == "information"}
    if is_input and (name := next(filter(needs_outputs.get, needs_outputs), "")):
        raise FractileError(f"{name} needs an output for each action, and these critics take the action as input.")
    for name, instead in (("munchausen", "The actor has an entropy bonus of its own"), ("cql", "Use cloning")):
        if task.is_factored and vars(settings)[name]:
            raise FractileError(f"{name} compares all actions, and these are too many to list. {instead}.")
