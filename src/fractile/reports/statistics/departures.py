"""Where a policy decides otherwise than logs or a rule, in the user's own words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fractile.errors import printable
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.observations import Leaf
from fractile.spaces.task import Task
from fractile.timestep import Action, Leaves

_MOST_ROWS, _MOST_VALUES, _MOST_COMPONENTS, _BINS, _LEAST_SHARE = 8, 12, 32, 5, 0.01


class Departure(NamedTuple):
    where: str
    decisions: int
    changed: float  # The share of these decisions that the policy changes.
    before: str  # The most usual change there is from this action,
    after: str  # to this one.


class Choices(NamedTuple):
    """Both sides' actions at each decision, as indices of `names`. A negative one has no name."""

    theirs: Int[np.ndarray, " step"]
    ours: Int[np.ndarray, " step"]
    names: Sequence[str]

    def changes(self, among: np.ndarray | slice = slice(None)) -> list[tuple[str, str, float]]:
        """The most usual, each as their action, the policy's, and its share of the decisions."""
        pairs, counts = np.unique(np.stack([self.theirs[among], self.ours[among]], axis=1), axis=0, return_counts=True)
        return [
            (self.names[theirs] if theirs >= 0 else "another action", self.names[ours], count / counts.sum())
            for count, (theirs, ours) in sorted(zip(counts.tolist(), pairs.tolist()), reverse=True)
            if theirs != ours
        ][:_MOST_ROWS]

    def departures(self, task: Task, obs: Leaves) -> list[Departure]:
        """The values of single inputs at which the policy changes the largest share of the decisions."""
        changed = self.theirs != self.ours
        groups = [
            (changed[among].mean(), where, among)
            for leaf, values in zip(task.observations.named, task.observations.unpacked(obs))
            for where, among in _groups(leaf, values.reshape(len(changed), -1))
            if _LEAST_SHARE <= among.mean() < 1 and changed[among].mean() > changed.mean() + 0.05
        ]
        return [
            Departure(where, int(among.sum()), share, *self.changes(among)[0][:2])
            for share, where, among in sorted(groups, key=lambda group: -group[0])[:_MOST_ROWS]
        ]


def amounts_as_choices(spec: FactoredActions, theirs: Action, ours: Action) -> Choices:
    """By the component that differs most, in twentieths of its range. Amounts closer than one are equal."""
    gaps, rows = np.abs(ours - theirs) / 2, np.arange(len(ours))
    gaps[:, spec.choices] = gaps[:, spec.choices] > 1e-6
    component, names = gaps.argmax(axis=1), dict[str, int]()

    def places(numbers: Action) -> Int[np.ndarray, " step"]:
        rounded = np.round(10 * numbers) / 10
        rounded[:, spec.choices] = numbers[:, spec.choices]
        cells = zip(component.tolist(), spec.values(rounded)[rows, component].tolist())
        return np.array([names.setdefault(f"{spec.name_of(own)} near {value:.4g}", len(names)) for own, value in cells])

    before, after = places(theirs), places(ours)
    return Choices(before, np.where(gaps.max(axis=1) > 0.05, after, before), list(map(printable, names)))


def _groups(leaf: Leaf, values: np.ndarray) -> Iterator[tuple[str, Bool[np.ndarray, " step"]]]:
    name = printable(".".join(map(str, leaf.path)) or "obs")
    for place, column in enumerate(values.T if values.shape[1] <= _MOST_COMPONENTS else ()):
        own, missing = f"{name}[{place}]" if leaf.shape else name, np.isnan(column)
        distinct, counts = np.unique(column[~missing], return_counts=True)
        yield f"{own} is missing", missing
        if leaf.kind == "category" or len(distinct) <= _MOST_VALUES:
            labels = leaf.labels or (("false", "true") if leaf.kind == "flag" else ())
            for value in distinct[counts >= _LEAST_SHARE * len(column)].tolist():
                text = printable(labels[int(value)] or "missing") if labels else f"{value:.6g}"
                yield f"{own} is {text}", column == value
        else:
            edges = np.unique(np.quantile(column[~missing], np.linspace(0, 1, _BINS + 1), method="nearest"))
            for low, high in pairwise(edges):
                yield f"{own} is from {low:.4g} to {high:.4g}", (low <= column) & (column <= high)
