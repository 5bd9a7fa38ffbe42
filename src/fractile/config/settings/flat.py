"""Settings as users give them, in one flat table, and as the library holds them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from fractile.config.settings.aliases import setting_advice
from fractile.config.settings.fields import checked
from fractile.config.settings.learner import LEARNER_GROUPS, LOSSES_OF_TWO_LEARNERS, LearnerSettings
from fractile.config.settings.limits import parse_limits
from fractile.config.settings.risk import parse_episode_risk, parse_risk
from fractile.config.settings.run import MIN_FORECAST_STEPS, PERIODS, RUN_GROUPS, RunSettings, most_steps
from fractile.errors import FractileError, suggestion

PASSIVE = "passive_"
RUN_FIELDS = {field.name: field for group in RUN_GROUPS for field in dataclasses.fields(group)}
LEARNER_FIELDS = {field.name: field for group in LEARNER_GROUPS for field in dataclasses.fields(group)}
FIELDS = RUN_FIELDS | LEARNER_FIELDS | {PASSIVE + name: field for name, field in LEARNER_FIELDS.items()}


def setting_name(spelling: str) -> str:
    name = spelling.strip().lower().replace("-", "_")
    if name not in FIELDS:
        advice = setting_advice(name) or suggestion(name, FIELDS) or "`fractile train --help` lists them all."
        raise FractileError(f"Unknown setting {spelling!r}. {advice}")
    return name


def cleaned(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same settings, each under its own name, in its own type and within its range."""
    values: dict[str, Any] = {}
    for spelling, value in given.items():
        name = setting_name(spelling)
        if name in values:
            raise FractileError(f"The setting {name} is given twice, in two spellings. Keep one.")
        values[name] = checked(name, value, FIELDS[name])
        if name.removeprefix(PASSIVE) == "risk":
            values[name] = str(parse_risk(value))
        if name.removeprefix(PASSIVE) == "episode_risk":
            values[name] = str(parse_episode_risk(value))
        if name == "limits":
            values[name] = tuple(map(str, parse_limits(values[name])))
        if name in ("agent", "passive_agent") and ":" not in values[name]:
            values[name] = values[name].strip().lower().replace("_", "-")
    return values


def learner_values(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {name: values[prefix + name] for name in LEARNER_FIELDS if prefix + name in values}


@contextlib.contextmanager
def naming_the_passive_learner() -> Iterator[None]:
    try:
        yield
    except FractileError as error:
        raise FractileError(f"In the passive learner's settings (passive_...): {error}") from None


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every setting of a run, resolved. `learners` holds "active" and, in a tandem run, "passive"."""

    run: RunSettings
    learners: dict[str, LearnerSettings]

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Settings":
        run = RunSettings(**{name: values[name] for name in RUN_FIELDS if name in values})
        learners = {"active": LearnerSettings(**learner_values(values))}
        if run.passive_agent:
            with naming_the_passive_learner():
                learners["passive"] = LearnerSettings(**learner_values(values, PASSIVE))
        return cls(run, learners)

    def flat(self) -> dict[str, Any]:
        values = {name: getattr(self.run, name) for name in RUN_FIELDS}
        for learner, settings in self.learners.items():
            prefix = PASSIVE if learner == "passive" else ""
            values |= {prefix + name: getattr(settings, name) for name in LEARNER_FIELDS}
        return values

    def __post_init__(self) -> None:
        run, loss = self.run, self.learners["active"].loss
        if not run.passive_agent:
            if loss in LOSSES_OF_TWO_LEARNERS:
                raise FractileError(f"loss = {loss} reads a second learner. Add one with passive_agent.")
            for name in ("passive_updates", "passive_own_share", "tied_layers", "fork_step"):
                if getattr(run, name) != getattr(RunSettings(), name):
                    raise FractileError(f"{name} needs a passive learner. Add one with passive_agent.")
        if run.life_loss_terminal and any(own.episode_risk != "none" for own in self.learners.values()):
            raise FractileError("episode_risk is about whole episodes, so life_loss_terminal must be off.")
        logged = {name + end for name in ("return", "objective") for end in ("", "_low", "_high")}
        if taken := (logged | {"length", "episodes", "cut_short", "reward_per_step"}) & set(run.info_keys):
            raise FractileError(f"info_keys has {taken.pop()}, and the log uses that name already. Rename it in info.")
        if 0 < run.forecast_steps < MIN_FORECAST_STEPS:
            raise FractileError(f"forecast_steps must be {MIN_FORECAST_STEPS} or more, or 0 for no forecaster.")
        if unknown := set(run.growing_periods) - set(PERIODS):
            raise FractileError(f"growing_periods cannot hold {unknown.pop()!r}. The periods are {', '.join(PERIODS)}.")
        if run.plateau_steps and run.is_offline:
            raise FractileError(
                "plateau_steps reads the training episodes, and a run on a dataset plays none. Drop it."
            )
        if run.after_fork != "continue" and not run.fork_step:
            raise FractileError(f"after_fork = {run.after_fork} needs a fork. Set fork_step.")
        if run.held_out and not run.dataset:
            raise FractileError("held_out is a share of a dataset's episodes, and this run has no dataset. Drop it.")
        if run.live and not run.dataset:
            raise FractileError("live goes on from a dataset, and this run has none. Give one, or drop live.")
        if run.live and (other := "held_out" if run.held_out else "passive_agent" if run.passive_agent else ""):
            raise FractileError(f"live cannot go with {other}. Drop one of them.")
        if run.dataset and run.passive_own_share:
            raise FractileError("Nothing acts in a run on a dataset, so passive_own_share must be 0.")
        if run.steps > most_steps(run.steps_per_update, run.passive_updates):
            raise FractileError("This run would make more than 2e9 updates. Lower steps or raise steps_per_update.")
        if run.limits:
            self._check_suits_limits()
        if run.check_episodes == 1:
            raise FractileError("check_episodes must be 2 or more, since one episode bounds nothing.")

    def _check_suits_limits(self) -> None:
        run, active = self.run, self.learners["active"]
        against = {
            "a dataset, since a limit is steered and checked by play, and logs hold no costs": run.dataset,
            "episode_risk, since the search for a limit's multiplier weighs mean returns": active.episode_risk
            != "none",
            "passive_agent, since a passive learner has no play to steer its own multipliers by": run.passive_agent,
            "life_loss_terminal, since a limit is on a whole episode's cost": run.life_loss_terminal,
        }
        if reasons := [reason for reason, holds in against.items() if holds]:
            raise FractileError(f"limits cannot go with {reasons[0]}. Drop one of them.")
