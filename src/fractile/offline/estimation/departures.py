"""Where a policy would decide otherwise than the logs did, in the logs' own words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from fractile.errors import printable
from fractile.offline.estimation.logs import Logs
from fractile.spaces.observations import Leaf
from fractile.spaces.task import Task
from fractile.timestep import Leaves

_MOST_ROWS, _MOST_VALUES, _MOST_COMPONENTS, _BINS, _LEAST_SHARE = 8, 12, 32, 5, 0.01


class Departure(NamedTuple):
    where: str
    decisions: int
    changed: float  # The share of these decisions that the policy changes.
    logged: str  # The most usual change there is from this action,
    chosen: str  # to this one.


def changes(log: Logs, names: Sequence[str], among: np.ndarray | None = None) -> list[tuple[str, str, float]]:
    """The most usual, each as the logged action, the policy's, and its share of the decisions."""
    steps = log.steps if among is None else log.steps[among]
    pairs, counts = np.unique(np.stack([log.logged[steps], log.chosen[steps]], axis=1), axis=0, return_counts=True)
    return [
        (names[logged] if logged >= 0 else "another action", names[chosen], count / len(steps))
        for count, (logged, chosen) in sorted(zip(counts.tolist(), pairs.tolist()), reverse=True)
        if logged != chosen
    ][:_MOST_ROWS]


def departures(log: Logs, task: Task, obs: Leaves, names: Sequence[str]) -> list[Departure]:
    """The values of single columns at which the policy changes the largest share of the decisions."""
    changed = ~log.agrees
    groups = [
        (changed[among].mean(), where, among)
        for leaf, values in zip(task.observations.named, task.observations.unpacked(obs))
        for where, among in _groups(leaf, values[log.steps].reshape(len(changed), -1))
        if _LEAST_SHARE <= among.mean() < 1 and changed[among].mean() > changed.mean() + 0.05
    ]
    return [
        Departure(where, int(among.sum()), share, *changes(log, names, among)[0][:2])
        for share, where, among in sorted(groups, key=lambda group: -group[0])[:_MOST_ROWS]
    ]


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
