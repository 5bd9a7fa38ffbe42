"""Refuses a limit whose key the environment never gives, since it would be met by any policy."""

import contextlib

from fractile.config.settings.run import RunSettings
from fractile.envs.source import Source
from fractile.errors import FractileError, printable, suggestion
from fractile.system.deadline import Deadline
from fractile.training.survey import Guide, exploring_play

_MOST_STEPS, _MOST_SECONDS = 100_000, 10
_LOOK_PERIOD_STEPS = 16


def check_gives_keys(source: Source, run: RunSettings, name: str, guide: Guide = None) -> None:
    """A key may come only now and then, so it plays until it has seen them all."""
    with contextlib.closing(source.evaluation_env(source.survey_envs, run)) as envs:
        deadline, has_ended = Deadline(_MOST_SECONDS), False
        for steps, transition in enumerate(exploring_play(envs, guide, run.rule_epsilon), 1):
            has_ended |= transition.ended
            if steps % _LOOK_PERIOD_STEPS:
                continue
            given = envs.given_keys()
            if not (absent := [key for key in run.cost_keys if key not in given]):
                return
            if steps >= _MOST_STEPS or (has_ended and deadline.left() <= 0):
                raise FractileError(
                    f"limits has {printable(absent[0])}, and {name} never gave that key in its info, in {steps:,} "
                    f"steps of trial play. {suggestion(absent[0], sorted(given))} If the cost is just rare, give it "
                    "as 0 at the other steps.".replace("  ", " ")
                )
