"""Whether a run's settings suit its kind of actions."""

from fractile.building.own_parts import Parts
from fractile.errors import FractileError
from fractile.settings.flat import Settings
from fractile.spaces.task import Task

_OF_EACH_ACTION = "it compares a list of actions"


def check_suits_actions(settings: Settings, task: Task, parts: Parts) -> None:
    run, own = settings.run, settings.learners["active"]
    if not task.is_continuous:
        if any(learner.critics for learner in settings.learners.values()):
            raise FractileError(
                "tqc and critics are for continuous actions, in a Box of floats, and these are discrete. Use qrdqn."
            )
        return
    if not own.critics:
        raise FractileError(
            f"{run.agent} chooses among discrete actions, and these are continuous. Use the agent tqc, to which "
            f"head = {own.head} gives the same head. Or offer a finite set, with gymnasium.wrappers.DiscretizeAction."
        )
    against = {
        "memory": (own.memory != "none" or "core" in parts, "a core reads a discrete action. Try frame_stack"),
        "episode_risk": (own.episode_risk != "none", f"{_OF_EACH_ACTION}. Try risk"),
        "passive_agent": (run.passive_agent, "a tandem's losses and measures compare lists of actions"),
        "munchausen": (own.munchausen, f"{_OF_EACH_ACTION}. The actor has an entropy bonus of its own"),
        "cql": (own.cql, f"{_OF_EACH_ACTION}. Use cloning"),
        "dueling": (own.dueling, _OF_EACH_ACTION),
        f"loss = {own.loss}": (own.loss != "auto", _OF_EACH_ACTION),
        "exploration = information": (own.exploration == "information", _OF_EACH_ACTION),
        "noisy": (own.noisy, "the actor has noise of its own"),
        "An action mask": (task.masked, "it flags discrete actions"),
    }
    for name, (holds, reason) in against.items():
        if holds:
            raise FractileError(f"{name} cannot go with continuous actions, since {reason}.")
