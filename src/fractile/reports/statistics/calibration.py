"""Predicted quantiles against the discounted returns that really followed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fractile.policies.forecasting.conformal import pinball_losses
from fractile.reports.playing.forecasts import CHECKED_LEVELS

# A state counts only if no more than this share of its discount lies beyond a truncation. It is also how near, as a
# share of the returns' spread, a return must be to a quantile to count as equal to it.
SLACK = 0.01


class Episode(NamedTuple):
    """Predictions are for the action that was taken."""

    rewards: Float[np.ndarray, " step"]
    terminals: Bool[np.ndarray, " step"]  # The episode terminated here, or a life was lost.
    values: Float[np.ndarray, " step"]
    quantiles: Float[np.ndarray, "step level"]


@dataclass(frozen=True)
class Calibration:
    episodes: Sequence[Episode]
    returns: Sequence[Float[np.ndarray, " step"]]  # For each episode. NaN at the states that are left out.
    horizon: float  # Steps after which the discount has fallen to SLACK.
    favours_endings: bool  # Truncated episodes were too short to count, so those that terminated stand alone.

    @classmethod
    def of(cls, episodes: Sequence[Episode], gamma: float, clip_rewards: bool) -> "Calibration":
        horizon = math.inf if gamma == 1 else 1 if gamma == 0 else math.ceil(math.log(SLACK) / math.log(gamma))
        limit = min((len(episode.terminals) for episode in episodes if not episode.terminals[-1]), default=math.inf)
        returns = [_followed(episode, gamma, clip_rewards, horizon) for episode in episodes]
        if horizon < limit < math.inf:
            # Late states go from every episode. Keeping those that terminated in time would select by the outcome.
            for followed in returns:
                followed[int(limit - horizon) :] = np.nan
        return cls(episodes, returns, horizon, favours_endings=limit <= horizon and limit < math.inf)

    @property
    def truncated(self) -> int:
        return sum(not episode.terminals[-1] for episode in self.episodes)

    def why_nothing_counts(self) -> str:
        need = "an episode that terminates" + (
            f" or lasts over {self.horizon:,} steps" if self.horizon < math.inf else ""
        )
        return f"No return could be measured: every episode was truncated, and at this gamma a return needs {need}."

    def why_it_favours_endings(self) -> str:
        return (
            f"{self.truncated} of {len(self.episodes)} episodes were truncated too early to measure a return at this "
            "gamma. What is left favours the episodes that terminated."
        )

    def checked(self) -> tuple[Float[np.ndarray, " state"], Float[np.ndarray, " state"], Float[np.ndarray, "state _"]]:
        """The return, the predicted value and the predicted quantiles of each state that counts."""
        returns = np.concatenate(self.returns)
        values = np.concatenate([episode.values for episode in self.episodes])
        quantiles = np.concatenate([episode.quantiles for episode in self.episodes])
        kept = ~np.isnan(returns)
        return returns[kept], values[kept], quantiles[kept]

    def shares_below(self) -> tuple[Float[np.ndarray, " level"], Float[np.ndarray, " level"]]:
        """The shares of returns below each quantile, and at or below it. A right quantile's level lies between them.

        The two differ where returns take few values, as a win or a loss does.
        """
        returns, _, quantiles = self.checked()
        gaps, tie = returns[:, None] - quantiles, _tie(returns)
        return (gaps < -tie).mean(axis=0), (gaps <= tie).mean(axis=0)

    def share_within(self, low: float, high: float) -> float:
        returns, _, quantiles = self.checked()
        tie = _tie(returns)
        return float(
            np.mean((returns >= at_level(quantiles, low) - tie) & (returns <= at_level(quantiles, high) + tie))
        )

    def mean_width(self, low: float, high: float) -> float:
        quantiles = self.checked()[2]
        return float(np.mean(at_level(quantiles, high) - at_level(quantiles, low)))

    def loss(self) -> float:
        returns, _, quantiles = self.checked()
        return float(pinball_losses(quantiles, CHECKED_LEVELS, returns).mean())


def at_level(quantiles: Float[np.ndarray, "state level"], level: float) -> Float[np.ndarray, " state"]:
    return quantiles[:, np.abs(CHECKED_LEVELS - level).argmin()]


def _tie(returns: Float[np.ndarray, " state"]) -> float:
    return SLACK * float(returns.std()) + 1e-5 * float(np.abs(returns).mean())


def _followed(episode: Episode, gamma: float, clip_rewards: bool, horizon: float) -> Float[np.ndarray, " step"]:
    """The policy's own last value stands for what a truncation hid, which is at most SLACK of a kept state's weight."""
    rewards = (np.clip(episode.rewards, -1, 1) if clip_rewards else episode.rewards).tolist()
    returns, last = np.full(len(rewards), np.nan), len(rewards) - 1
    total, complete = float(episode.values[last]), False
    for step in range(last, -1, -1):
        if episode.terminals[step]:
            total, complete = rewards[step], True
        elif step < last:
            total = rewards[step] + gamma * total
        if complete or last - step >= horizon:
            returns[step] = total
    return returns
