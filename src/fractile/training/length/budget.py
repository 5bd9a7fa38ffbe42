"""A run's `minutes`: how many steps fit in them, beside the evaluations and the forecasts."""

import math

from fractile.config.settings.run import RunSettings
from fractile.system.deadline import Deadline

_MARGIN_SHARE, _MARGIN_SECONDS = 0.03, 4  # For Python's imports, the last checkpoint and the exit.
_FORECAST_SHARE, _FORECAST_SECONDS = 0.06, 4
_CHECK_SHARE = 0.12  # For the check of limits.
_EVALUATION_SHARE = 0.05  # Of the time so far, for those that can be left out.
CHOOSING_SHARE = 0.015  # For one policy's episodes in a contest for the best.
_LARGEST_RESERVE = 0.25  # Of the budget, for the last evaluations, and again for the forecasts.


class Budget:
    """`began` is when the run would have been launched, had it never been stopped."""

    def __init__(self, run: RunSettings, began: float) -> None:
        self._run, seconds = run, 60 * run.minutes or math.inf
        self.deadline = Deadline(seconds - min(_MARGIN_SHARE * seconds, _MARGIN_SECONDS), began)
        self._first: tuple[int, float] | None = None  # The step and time from which the rate is measured.
        self._rate = 0.0
        self._evaluating_seconds = 0.0
        self._last_evaluation: tuple[float, float, float] | None = None

    def last_step(self, step: int, episode_length: float) -> float:
        """Where training must end. Call it between chunks, once the update has been compiled."""
        now = self.deadline.elapsed()
        self._first = first_step, first_time = self._first or (step, now)
        if step > first_step:
            self._rate = (step - first_step) / (now - first_time)
        left = self.deadline.left() - self._reserve(episode_length)
        return step if left <= 0 else step + math.ceil(self._rate * left) if self._rate else math.inf

    def evaluated(self, seconds: float, logged_share: float, episode_length: float) -> None:
        """`logged_share` is that of the logged episodes. The rest of the steps chose the best policy."""
        self._evaluating_seconds += seconds
        self._last_evaluation = seconds, logged_share * seconds, episode_length

    def affords_evaluation(self) -> bool:
        """Evaluations are left out only where the user did not ask for their period."""
        if not (self._run.minutes and "eval" in self._run.growing_periods and self._last_evaluation):
            return True
        spent, coming = self._evaluating_seconds, self._last_evaluation[0]
        return max(spent / self.deadline.elapsed(), (spent + coming) / self.deadline.seconds) <= _EVALUATION_SHARE

    def affordable_steps(self) -> float:
        """For an evaluation on a task with no known end."""
        return _EVALUATION_SHARE * self.deadline.seconds * self._rate if self._rate else math.inf

    def for_the_check(self) -> Deadline:
        """The time that the forecasts leave to the check of limits. It has half its share even if the run is late."""
        if not self._run.minutes:
            return Deadline()
        return Deadline(max(self.deadline.left() - self._for_forecasts(), _CHECK_SHARE / 2 * self.deadline.seconds))

    def for_the_forecasts(self) -> Deadline:
        """They have their share even if the run is late, since a hurried fit would replace a better one."""
        return Deadline(max(self.deadline.left(), self._for_forecasts()))

    def _for_forecasts(self) -> float:
        wanted = max(_FORECAST_SHARE * self.deadline.seconds, _FORECAST_SECONDS) if self._run.forecast_steps else 0
        return min(wanted, _LARGEST_RESERVE * self.deadline.seconds)

    def _reserve(self, episode_length: float) -> float:
        run, seconds = self._run, self.deadline.seconds
        if self._last_evaluation:  # A better policy often has longer episodes.
            whole, logged, length = self._last_evaluation
            logged *= max(1, episode_length / length)
        else:
            whole = logged = run.eval_episodes * episode_length / self._rate if self._rate else 0
        # The latest policy may challenge the best, and with keep_best both then play once more.
        contest = max(logged, min(whole, CHOOSING_SHARE * seconds))
        evaluation = logged + contest * (3 if run.keep_best and not run.limits else 1)
        check = _CHECK_SHARE * seconds * bool(run.limits)
        return min(evaluation, _LARGEST_RESERVE * seconds) + check + self._for_forecasts()
