"""A summary of a forecaster's calibration."""

import math
from dataclasses import dataclass

from fractile.policies.forecaster import AnyForecaster, Forecaster

_NOTABLE_MARGIN = 0.03


@dataclass(frozen=True)
class CalibrationSummary:
    """How often the forecaster's 90% intervals held on held-out play. It prints as a sentence.

    Attributes:
        coverage: The share of steps at which it held the discounted return. None: the play could not show it.
        total_coverage: The same for the episode's total or, where no episode ended, for sums of the next rewards.
        episodes: The held-out episodes behind both coverages.
        steps: All the steps played for the forecaster.
        has_ends: Whether any episode ended.
    """

    coverage: float | None
    total_coverage: float | None
    episodes: int
    steps: int
    has_ends: bool

    def __str__(self) -> str:
        sums = "the episode's total" if self.has_ends else "sums of the next rewards"
        shares = {"the discounted return": self.coverage, sums: self.total_coverage}
        held = [f"{name} {share:.0%} of the time" for name, share in shares.items() if share is not None]
        text = f"The forecasts are fitted to {self.steps:,} steps of the policy's own play."
        if held:
            episodes = f"{self.episodes:,} held-out episode{'s' * (self.episodes != 1)}"
            text += f" On {episodes}, the 90% interval held {', and '.join(held)}."
        if held and (margin := 2 * math.sqrt(0.9 * 0.1 / self.episodes)) > _NOTABLE_MARGIN:
            text += f" With so few, it may be up to {100 * margin:.0f} points off. More forecast_steps make it surer."
        if self.coverage is None:
            text += " The episodes were cut off too early to check the discounted return."
        return text


def calibration_of(forecaster: AnyForecaster) -> CalibrationSummary | None:
    if not isinstance(forecaster, Forecaster):
        return None
    shares, play = (float(model.coverage) for model in (forecaster.discounted, forecaster.summed)), forecaster.play
    coverage, total_coverage = (None if math.isnan(share) else share for share in shares)
    return CalibrationSummary(coverage, total_coverage, int(play.episodes), int(play.steps), bool(play.has_ends))
