"""Where a run ends, and where it begins to settle.

The learning rate stays whole until the end is in sight, and then falls. So a run can end at any time, and one that is
extended learns at the full rate again. What is decided here reaches compiled code as numbers, and compiles nothing.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fractile.agents.agent import AgentState, PureAgent
from fractile.config.presets.short_runs import in_time
from fractile.config.settings.flat import Settings
from fractile.config.settings.learner import LearnerSettings
from fractile.training.length.budget import Budget
from fractile.training.length.plateau import Look, flat_since, next_look, survives
from fractile.training.storage.status import Length, RunStatus


def planned_length(settings: Settings, status: RunStatus) -> Length:
    """The stored plan, unless the run is new or has been extended since."""
    run, settle_share = settings.run, _settle_share(settings)
    asked, before = [run.steps, run.minutes, run.plateau_steps], status.length
    if before and before.asked == asked:
        return before
    began = run.warmup_steps if not before else status.step if status.step > before.settles else before.began
    return _ending(Length(asked, began, run.steps, run.steps), run.steps, settle_share)


def _settle_share(settings: Settings) -> float:
    return max(own.settle_share * (not own.learning_rate_decay_steps) for own in settings.learners.values())


def _ending(length: Length, end: int, settle_share: float) -> Length:
    return replace(length, settles=end - math.floor(settle_share * max(0, end - length.began)), end=end)


@dataclass(frozen=True)
class _Settling(LearnerSettings):
    learning_rate_hold_steps: int = 0


class Pacing:
    """It keeps its decisions in `status`, so that a checkpoint holds them."""

    def __init__(self, settings: Settings, status: RunStatus, launched: float) -> None:
        self._settings, self.status, self._share = settings, status, _settle_share(settings)
        self.budget = Budget(settings.run, launched - status.elapsed_seconds)
        self._first_step = max(status.step, settings.run.warmup_steps)
        status.length = planned_length(settings, status)

    @property
    def length(self) -> Length:
        assert self.status.length is not None
        return self.status.length

    @property
    def known_end(self) -> int | None:
        return self.length.end if self.length.reason or not self._settings.run.sizes_itself else None

    def scheduled(self) -> Settings:
        """The settings, with schedules that end where the run does."""
        learners = self._settings.learners
        return replace(self._settings, learners={name: self._scheduled(own) for name, own in learners.items()})

    def next_look(self) -> float:
        """The step at which it next looks for a plateau."""
        run, looks = self._settings.run, self.status.looks
        return next_look(looks[-1][0] if looks else 0, run.plateau_steps) if run.plateau_steps else math.inf

    def reviewed(self, agent: PureAgent, state: AgentState, episode_length: float) -> bool:
        """Moves the end, if the scores or the clock call for it. Returns whether it has."""
        run, step, before = self._settings.run, int(state.steps), self.length
        if step >= before.end:
            return False
        if step >= self.next_look():
            self._look(agent, state, step)
        if run.minutes and (step > self._first_step or self.budget.deadline.left() <= 0):
            self._keep_time(self.budget.last_step(step, episode_length))
        return self.length != before

    def why_it_ended(self, step: int) -> str:
        reason = self.length.reason
        if self._settings.run.plateau_steps and not reason:
            reason = "that is its ceiling. Its score had not both risen and levelled off"
        return reason and f"The run ended at step {step:,}, since {reason}. To go on, give more steps or minutes."

    def _look(self, agent: PureAgent, state: AgentState, step: int) -> None:
        stats, run = state.episode_stats, self._settings.run
        returns, episodes = np.add(self.status.ended, stats.ended()).tolist()
        self.status.looks.append([step, returns + stats.under_way()[0], returns, episodes])
        if step >= self.length.settles:
            return
        looks = [Look(*own) for own in self.status.looks]
        exploring = exploration.decay_steps if (exploration := agent.actors["active"].exploration) else 0
        if not run.limits and survives(looks, agent.replays["active"].ring, state.replays["active"]):
            reason = "every step earns the same, and no episode terminated any more"
        elif step < self.length.began + exploring + run.plateau_steps or not (
            since := flat_since(looks, run.plateau_steps)
        ):
            return
        else:
            reason = f"its training score had not risen after step {since:,}"
        if (end := step + math.floor(self._share / 2 * (step - self.length.began))) < self.length.end:
            self.status.length = replace(self.length, settles=step, end=end, latest=end, reason=reason)

    def _keep_time(self, last_step: float) -> None:
        length, run = self.length, self._settings.run
        end = int(min(last_step, length.latest or run.steps))
        if length.latest:
            self.status.length = replace(length, settles=min(length.settles, end), end=end)
        else:  # Where it settles moves both ways, or one slow moment would lower the rate for the rest of the run.
            reason = f"minutes is {run.minutes:g}" if end < run.steps else ""
            self.status.length = _ending(replace(length, reason=reason), end, self._share)

    def _scheduled(self, own: LearnerSettings) -> LearnerSettings:
        """A length of 0 would switch its schedule off, and so change the compiled code."""
        run, length = self._settings.run, self.length
        if length.end < run.steps:
            shorter = in_time(vars(own) | {"steps": length.end, "warmup_steps": run.warmup_steps}, {})
            own = replace(own, **{name: max(1, steps) for name, steps in shorter.items() if getattr(own, name)})  # type: ignore[arg-type]
        if own.learning_rate_decay_steps or not own.settle_share:
            return own
        hold, decay = max(0, length.settles - run.warmup_steps), max(1, length.end - length.settles)
        return replace(_Settling(**vars(own)), learning_rate_hold_steps=hold, learning_rate_decay_steps=decay)
