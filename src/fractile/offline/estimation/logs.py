"""Logged episodes as flat arrays, with what some policy would have chosen at each of their steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.offline.datasets.fingerprints import EpisodeFlags, StepFlags
from fractile.timestep import Action

Rows = Int[np.ndarray, " step"]

_NEAR, _NEAR_IN_EACH = 0.6, 1.2  # Bandwidths, in stds of the logged actions: overall, and in any component.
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
    """One row for each observation, episode after episode. An episode's last row starts no step."""

    first: Bool[np.ndarray, " time"]
    reward: Float[np.ndarray, " time"]  # The reward of the step that led to this row.
    terminal: Bool[np.ndarray, " time"]  # The episode terminated here.
    columns: Columns
    gamma: float
    judged: EpisodeFlags  # Held-out episodes: no policy trained on them, so they alone give the estimate.
    time: Int[np.ndarray, " episode"]  # Each episode's rank by date, or else by position.
    cluster: Int[np.ndarray, " episode"]  # Episodes of different clusters are independent.
    unit: Int[np.ndarray, " episode"]  # The unit of cross-fitting: the cluster, or else the episode.
    propensity: Float[np.ndarray, " step"] | None
    logged: Action
    chosen: Action
    choices: tuple[int, ...] = ()  # The components of a factored action that have no order, and so must match.

    def with_columns(self, *more: Columns) -> "Logs":
        return replace(self, columns=Columns.joined(self.columns, *more))

    @cached_property
    def episode(self) -> Int[np.ndarray, " time"]:
        return np.cumsum(self.first) - 1

    @cached_property
    def starts(self) -> Int[np.ndarray, " episode"]:
        return np.flatnonzero(self.first)

    @cached_property
    def ends(self) -> Int[np.ndarray, " episode"]:
        return np.append(self.starts[1:], len(self.first)) - 1

    @cached_property
    def age(self) -> Int[np.ndarray, " time"]:
        return np.arange(len(self.first)) - self.starts[self.episode]

    @cached_property
    def steps(self) -> Rows:
        """The rows at which a decision was made."""
        return np.flatnonzero(~self.first[1:])

    @cached_property
    def onward(self) -> Float[np.ndarray, " time"]:
        """The discount of the step into each row. With gamma = 1, the longest episode's last step is terminal."""
        return self.gamma * ~(self.terminal | self.first | ((self.gamma == 1) & (self.age == self.age.max())))

    @cached_property
    def is_reached(self) -> Bool[np.ndarray, " time"]:
        """The rows whose action matters: each step, and each truncated episode's last row."""
        return np.append(~self.first[1:], False) | (self.onward > 0)

    @cached_property
    def clusters(self) -> int:
        """The number of independent clusters behind the intervals."""
        return len(np.unique(self.cluster[self.judged]))

    @cached_property
    def clock(self) -> Int[np.ndarray, " time"]:
        """The step index where values may depend on it, and else 0."""
        return self.age * ((self.gamma == 1 or mostly_terminate(self.first, self.terminal)) and self.onward.any())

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
    def followed(self) -> Rows:
        """The steps at which the logged action agrees with the policy's."""
        return self.steps[self.agrees]

    @cached_property
    def is_judged(self) -> Bool[np.ndarray, " followed"]:
        return self.judged[self.episode[self.followed]]

    @cached_property
    def calendar(self) -> Bool[np.ndarray, " column"]:
        """Columns that act as a date: episodes are truncated at their far end, so nothing shows what follows."""
        ends, values = self.ends[self.onward[self.ends] > 0], self.columns.values
        if not len(ends):
            return np.zeros(values.shape[1], bool)
        usual, at_steps = np.sort(values[ends], axis=0)[len(ends) // 2], values[self.steps]
        beyond = np.maximum(np.mean(at_steps < usual, axis=0), np.mean(at_steps > usual, axis=0))
        return (beyond > _FAR_END) & ~self.columns.is_category

    @cached_property
    def state(self) -> Columns:
        """The value function's inputs. They include the policy's action, since the value may jump where it changes."""
        chosen = Columns.of(self.chosen, not self.is_factored)
        return Columns.joined(self.columns.only(~self.calendar), chosen, Columns.of(self.clock))


def mostly_terminate(first: Bool[np.ndarray, " time"], terminal: Bool[np.ndarray, " time"]) -> bool:
    return bool(terminal.sum() >= first.sum() / 2)
