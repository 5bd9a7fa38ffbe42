"""Logged episodes as flat arrays, with what some policy would have chosen at each of their steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.timestep import Played

Ticks = Int[np.ndarray, " step"]
StepFlags = Bool[np.ndarray, " step"]
EpisodeFlags = Bool[np.ndarray, " episode"]

_NEAR, _NEAR_IN_EACH = 0.6, 1.2  # In standard deviations of the logged actions: their root mean square, and the most.
_FAR_END = 0.9  # As a share of the steps.
_LEAST_SPREAD = 0.02  # Of actions from -1 to 1.


class Columns(NamedTuple):
    """All that an estimate adjusts for. A category is a whole number from 0, and a missing number is NaN."""

    values: Float[np.ndarray, "row column"]
    is_category: Bool[np.ndarray, " column"]

    @classmethod
    def of(cls, values: np.ndarray, is_category: bool = False) -> "Columns":
        values = values.reshape(len(values), values[0].size).astype(np.float32)
        return cls(values, np.full(values.shape[1], is_category))

    @classmethod
    def joined(cls, *parts: "Columns") -> "Columns":
        values, flags = zip(*parts)
        return cls(np.hstack(values), np.concatenate(flags))

    def at(self, rows: np.ndarray) -> "Columns":
        return self._replace(values=self.values[rows])

    def only(self, places: np.ndarray | list[int]) -> "Columns":
        return Columns(self.values[:, places], self.is_category[places])


@dataclass(frozen=True, eq=False)
class Logs:
    """A tick is an observation, episode after episode. An episode's last starts no step."""

    first: Bool[np.ndarray, " tick"]
    reward: Float[np.ndarray, " tick"]  # Of the step that led here.
    cut: Bool[np.ndarray, " tick"]  # The episode terminated here.
    columns: Columns
    gamma: float
    judged: EpisodeFlags  # No policy learned from them, so they alone give the estimate.
    time: Int[np.ndarray, " episode"]  # Each one's place by its date, or else in the dataset.
    cluster: Int[np.ndarray, " episode"]  # Those of different clusters are independent.
    unit: Int[np.ndarray, " episode"]  # Those of one unit share a fold. It is the cluster, or else the episode.
    propensity: Float[np.ndarray, " step"] | None
    logged: Played
    chosen: Played
    choices: tuple[int, ...] = ()  # The components of a factored action that have no order, and so must match.

    def with_columns(self, *more: Columns) -> "Logs":
        return replace(self, columns=Columns.joined(self.columns, *more))

    @cached_property
    def episode(self) -> Int[np.ndarray, " tick"]:
        return np.cumsum(self.first) - 1

    @cached_property
    def starts(self) -> Int[np.ndarray, " episode"]:
        return np.flatnonzero(self.first)

    @cached_property
    def ends(self) -> Int[np.ndarray, " episode"]:
        return np.append(self.starts[1:], len(self.first)) - 1

    @cached_property
    def age(self) -> Int[np.ndarray, " tick"]:
        return np.arange(len(self.first)) - self.starts[self.episode]

    @cached_property
    def steps(self) -> Ticks:
        """The ticks at which a decision was made."""
        return np.flatnonzero(~self.first[1:])

    @cached_property
    def onward(self) -> Float[np.ndarray, " tick"]:
        """What the value at a tick counts for in the step that led to it. With no discount, the longest is a limit."""
        return self.gamma * ~(self.cut | self.first | ((self.gamma == 1) & (self.age == self.age.max())))

    @cached_property
    def is_reached(self) -> Bool[np.ndarray, " tick"]:
        """Where a choice counts: at each step, and where an episode was cut short."""
        return np.append(~self.first[1:], False) | (self.onward > 0)

    @cached_property
    def clusters(self) -> int:
        """That the intervals rest on."""
        return len(np.unique(self.cluster[self.judged]))

    @cached_property
    def clock(self) -> Int[np.ndarray, " tick"]:
        """The age where a value may depend on it, and else 0."""
        return self.age * ((self.gamma == 1 or mostly_terminate(self.first, self.cut)) and self.onward.any())

    @property
    def is_factored(self) -> bool:
        return self.chosen.ndim > 1

    @cached_property
    def offsets(self) -> Float[np.ndarray, "step dimension"]:
        """From the policy's continuous action to the logged one, in robust standard deviations of those."""
        if not self.is_factored:
            return np.zeros((len(self.steps), 0), np.float32)
        logged, chosen = (np.delete(own[self.steps], self.choices, axis=1) for own in (self.logged, self.chosen))
        low, high = np.quantile(logged, [0.05, 0.95], axis=0)
        return ((logged - chosen) / np.maximum((high - low) / 3.29, _LEAST_SPREAD)).astype(np.float32)

    @cached_property
    def agrees(self) -> StepFlags:
        """Whether each decision was the policy's too. Continuous ones need only be near."""
        gaps = self.logged[self.steps] - self.chosen[self.steps]
        if not self.is_factored:
            return gaps == 0
        is_near = np.sum(self.offsets**2, axis=1) <= _NEAR**2 * self.offsets.shape[1]
        is_near &= np.all(np.abs(self.offsets) < _NEAR_IN_EACH, axis=1)
        return is_near & np.all(np.abs(gaps[:, list(self.choices)]) < 1e-4, axis=1)

    @cached_property
    def followed(self) -> Ticks:
        """The steps that show what follows the policy's choice."""
        return self.steps[self.agrees]

    @cached_property
    def is_judged(self) -> Bool[np.ndarray, " followed"]:
        return self.judged[self.episode[self.followed]]

    @cached_property
    def calendar(self) -> Bool[np.ndarray, " column"]:
        """Columns at whose far end the episodes are cut short, as at a log's last date. No step shows what follows."""
        ends, values = self.ends[self.onward[self.ends] > 0], self.columns.values
        if not len(ends):
            return np.zeros(values.shape[1], bool)
        usual, at_steps = np.sort(values[ends], axis=0)[len(ends) // 2], values[self.steps]
        beyond = np.maximum(np.mean(at_steps < usual, axis=0), np.mean(at_steps > usual, axis=0))
        return (beyond > _FAR_END) & ~self.columns.is_category

    @cached_property
    def state(self) -> Columns:
        """What a value depends on. That includes the policy's choice, since it may jump where that changes."""
        chosen = Columns.of(self.chosen, not self.is_factored)
        return Columns.joined(self.columns.only(~self.calendar), chosen, Columns.of(self.clock))


def mostly_terminate(first: Bool[np.ndarray, " tick"], cut: Bool[np.ndarray, " tick"]) -> bool:
    return bool(cut.sum() >= first.sum() / 2)
