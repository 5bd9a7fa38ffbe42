"""Finds the settings that no part reads, by watching the parts being built."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from fractile.config.settings.flat import LEARNER_FIELDS, PASSIVE, Settings
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import warn

Built = TypeVar("Built")
_OFF = (0, (), "none", "auto", "mean")  # To switch off what is absent anyway is no mistake.


def built_with_warning(build: Callable[[Settings], Built], settings: Settings, chosen: Mapping[str, Any]) -> Built:
    """Warns of the settings in `chosen` that `build` did not read. It never refuses, since programs may pass them."""
    read: set[str] = set()

    def watched(own: LearnerSettings, prefixes: Iterable[str]) -> LearnerSettings:
        class Watched(LearnerSettings):
            def __getattribute__(self, name: str) -> Any:
                read.update(prefix + name for prefix in prefixes)
                return super().__getattribute__(name)

        return Watched(**vars(own))

    learners = {
        name: watched(own, ("", PASSIVE) if name == "passive" else ("",)) for name, own in settings.learners.items()
    }
    settings = replace(settings, learners=learners)
    read.clear()
    built = build(settings)
    of_learners = [
        name for name, value in chosen.items() if name.removeprefix(PASSIVE) in LEARNER_FIELDS and value not in _OFF
    ]
    if unread := [name for name in of_learners if name not in read]:
        warn(
            f"No part of this agent reads {' or '.join(unread)}, so {'they have' if unread[1:] else 'it has'} no "
            "effect. `fractile train --help` says what each setting belongs to."
        )
    return built
