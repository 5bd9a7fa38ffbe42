"""What a dataset's rewards and terminations say, without its observations."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Outcomes(NamedTuple):
    rewards: Float[np.ndarray, " step"]
    terminal_ages: Int[np.ndarray, " termination"]  # Steps from the start of its stored episode.
    longest: int

    @classmethod
    def of(cls, episodes: Iterable[Any]) -> "Outcomes":
        """From Minari's episodes. A termination after an inner truncation counts as one at an age of 0."""
        rewards, ages = [], []
        for episode in episodes:
            rewards.append(np.ravel(episode.rewards))
            is_whole = not np.ravel(episode.truncations)[:-1].any()
            ages.append(is_whole * (1 + np.flatnonzero(episode.terminations)))
        return cls(np.concatenate(rewards), np.concatenate(ages), max(map(len, rewards)))

    def episode_steps(self) -> int | None:
        """The length at which every episode terminates, or 0 if none does. None where the lengths differ."""
        if not self.terminal_ages.size:
            return 0
        return self.longest if (self.terminal_ages == self.longest).all() else None

    def central_reward(self) -> float:
        """The logged reward nearest the mean. Subtracting it is exact, and sparse rewards stay sparse."""
        rewards = self.rewards[np.isfinite(self.rewards)].astype(np.float32)
        return float(rewards[np.abs(rewards - rewards.mean(dtype=float)).argmin()]) if rewards.size else 0.0
