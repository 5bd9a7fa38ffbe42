"""The returns that followed each step of the play, as examples to learn from."""

import abc
import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.networks.quantile_network import Inputs
from fractile.policies.forecaster import TO_THE_END, Encoding
from fractile.policies.forecasting.playing import Steps

Indices = Int[np.ndarray, " example"]
Values = Float[np.ndarray, " example"]


class Examples(NamedTuple):
    """A return is `rewards`, plus `discount` times the return from `next_inputs` on."""

    inputs: Inputs
    rewards: Values
    discount: Values
    next_inputs: Inputs
    reported: Bool[np.ndarray, " example"]  # Of the kind whose coverage the run reports.


class Returns(abc.ABC):
    """A window of rewards stops at the episode's last step, and before a random action."""

    shared_steps: int  # So many neighbouring steps of an episode have much the same outcome.

    def __init__(self, steps: Steps, encoding: Encoding, standardized: Inputs, gamma: float) -> None:
        self.steps, self._encoding, self._standardized, self._gamma = steps, encoding, standardized, gamma
        self._room = _steps_until(steps.last | np.append(steps.deviated[1:], True))
        # Sums to the end of all the play. A window's sum is the difference of two.
        onwards = accumulate(steps.reward[::-1].tolist(), lambda later, reward: reward + gamma * later, initial=0.0)
        self._onwards = np.array(list(onwards))[::-1]
        # With no discount, a time limit is part of the task.
        self._final = steps.terminated if gamma < 1 else steps.ended

    @abc.abstractmethod
    def examples(self, starts: Indices, most_steps: Indices | int, generator: np.random.Generator) -> Examples:
        """Each window has at most so many rewards."""

    def _window(self, starts: Indices, most_steps: Indices | int) -> tuple[Values, Values, Indices]:
        """The discounted rewards, the discount of what follows, and the window's last step."""
        length = np.minimum(self._room[starts], most_steps)
        discount, ends = self._gamma**length, starts + length - 1
        rewards = self._onwards[starts] - discount * self._onwards[ends + 1]
        return rewards.astype(np.float32), (discount * ~self._final[ends]).astype(np.float32), ends


class DiscountedReturns(Returns):
    """They go on past a truncation, as the agent's own values do."""

    def __init__(self, steps: Steps, encoding: Encoding, standardized: Inputs, gamma: float) -> None:
        super().__init__(steps, encoding, standardized, gamma)
        self.shared_steps = int(2 / max(1 - gamma, 1 / TO_THE_END))

    def examples(self, starts: Indices, most_steps: Indices | int, generator: np.random.Generator) -> Examples:
        rewards, discount, ends = self._window(starts, most_steps)
        now, following = (
            self._encoding.discounted(self._standardized[rows], np)
            for rows in (self.steps.row[starts], self.steps.next_row[ends])
        )
        return Examples(now, rewards, discount, following, np.ones(len(starts), bool))


class SummedReturns(Returns):
    """Plain sums over random horizons. Where episodes end, half of them run to that end."""

    def __init__(self, steps: Steps, encoding: Encoding, standardized: Inputs) -> None:
        super().__init__(steps, encoding, standardized, gamma=1.0)
        has_ends = steps.ended.any()
        self._total_share = 0.5 if has_ends else 0
        self._longest = len(encoding.remaining) if has_ends else int(encoding.remaining.max())
        self.shared_steps = int(TO_THE_END) if has_ends else math.ceil(self._longest / 10)

    def examples(self, starts: Indices, most_steps: Indices | int, generator: np.random.Generator) -> Examples:
        steps, encoding = self.steps, self._encoding
        horizon = np.floor((self._longest + 1) ** generator.random(len(starts)))
        horizon[generator.random(len(starts)) < self._total_share] = TO_THE_END
        rewards, discount, ends = self._window(starts, np.minimum(most_steps, horizon).astype(int))
        left = horizon - (ends + 1 - starts)
        now = encoding.summed(self._standardized[steps.row[starts]], steps.age[starts], horizon, np)
        following = self._standardized[steps.next_row[ends]], steps.age[ends] + 1, np.maximum(left, 1)
        reported = (horizon == TO_THE_END) | (not self._total_share)
        return Examples(now, rewards, discount * (left > 0), encoding.summed(*following, np), reported)


def _steps_until(stops: Bool[np.ndarray, " step"]) -> Int[np.ndarray, " step"]:
    """From each step to the next stop, both counted. The last step must be one."""
    places, index = np.flatnonzero(stops), np.arange(len(stops))
    return places[np.searchsorted(places, index)] - index + 1
