"""Which of the user's parts reach which learner, and whether each is of the right kind."""

import inspect
from collections.abc import Mapping
from typing import Any

from fractile.config.part_names import name_of
from fractile.config.settings.flat import Settings
from fractile.errors import FractileError
from fractile.replay.samplers import Sampler

Parts = Mapping[str, Any]  # The user's objects, by their roles.

# A passive learner takes these parts, unless it differs from the active one in a setting that chooses the built-in one.
_CHOSEN_BY = {
    "core": ("memory",),
    "target": ("loss", "munchausen", "double"),
    "exploration": ("exploration", "epsilon_start", "epsilon_end", "epsilon_decay_steps"),
    "risk": ("risk",),
    "sampler": ("prioritized", "priority_exponent", "new_priority"),
    "target_update": ("target_period_steps", "polyak"),
}
_CALLS = {
    "target": ("context",),
    "exploration": ("forward", "key", "elapsed_steps"),
    "target_update": ("online", "target", "updates"),
}


def reaches(role: str, learner: str, settings: Settings) -> bool:
    if learner == "active":
        return True
    active, own = (vars(settings.learners[name]) for name in ("active", learner))
    if role == "head" or (role == "risk" and (own["head"] == "scalar" or own["exploration"] == "information")):
        return False
    return all(own[name] == active[name] for name in _CHOSEN_BY.get(role, ()))


def parts_of(learner: str, settings: Settings, parts: Parts) -> Parts:
    return {role: part for role, part in parts.items() if reaches(role, learner, settings)}


def check_kinds(parts: Parts) -> None:
    for role, part in parts.items():
        if role in (*_CALLS, "sampler") and inspect.isclass(part):
            raise FractileError(f"{role} takes an object, not a class. Make one, as in {role}={name_of(part)}().")
        if role == "sampler" and not isinstance(part, Sampler):
            raise FractileError(f"sampler must be of a subclass of fractile.parts.Sampler, and {name_of(part)} is not.")
        if role.endswith("optimizer") and not (hasattr(part, "init") and hasattr(part, "update")):
            raise FractileError(f"{role} must be an Optax optimiser, such as optax.adamw(1e-3), not {part!r}.")
        if role.startswith("loss_terms") and not callable(part):
            raise FractileError(f"{role} must be a function or a callable object that takes a context, not {part!r}.")
        if arguments := _CALLS.get(role):
            try:
                inspect.signature(part).bind(*arguments)
            except TypeError as error:
                raise FractileError(f"{role} is called as {role}({', '.join(arguments)}): {error}.") from None
