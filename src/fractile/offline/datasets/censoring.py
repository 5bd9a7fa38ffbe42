"""Right-censored episodes: those that were still running when the table ends.

Their last row is no transition, since no row shows the next state. A last row that terminates is one. So the
transitions alone overstate the rate of termination.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from fractile.offline.datasets.stored_table import StoredTable


def mean_return(table: StoredTable) -> float:
    """The mean return, with each step's mean reward weighted by the survival probability (Kaplan and Meier 1958)."""
    age, rewards = _ages(table.lengths), table.rewards
    if (running := table.context.running) is not None:
        age, rewards = np.append(age, running[:, 0].astype(int)), np.append(rewards, running[:, 1])
    alive = np.bincount(age)
    goes_on = 1 - np.bincount(table.lengths - 1, table.terminated, len(alive)) / alive
    return float(np.append(1, np.cumprod(goes_on[:-1])) @ (np.bincount(age, rewards) / alive))


def evenly_censored(table: StoredTable) -> StoredTable:
    """Drops, in each stratum, the same share of terminations as censoring took of the other steps."""
    lengths, context = table.lengths, table.context
    if context.running is None or not table.terminated.any():
        return table
    ended = np.flatnonzero(table.terminated)
    # A stratum is a step index and, for discrete actions, an action.
    width = 1 if table.task.is_factored else table.task.actions.count
    strata = _ages(lengths) * width + (0 if table.task.is_factored else table.actions)
    of_ended, size = strata[np.cumsum(lengths)[ended] - 1], (lengths.max() + 1) * width
    running = np.bincount((context.running[:, 0] * width + context.running[:, 2]).astype(int), minlength=size)
    ending, steps = (np.bincount(own, minlength=size) for own in (of_ended, strata))
    counts = np.diff(np.round(np.cumsum(ending * running / np.maximum(running + steps - ending, 1))), prepend=0)
    # Drop the latest ones, which are nearest to the log's end.
    dates = np.random.default_rng(0).random(len(ended)) if context.date is None else context.date[ended]
    ranks = np.arange(len(ended)) - np.repeat(np.cumsum(ending) - ending, ending)
    is_cut = np.zeros(len(lengths), bool)
    is_cut[ended[np.lexsort((-dates, of_ended))]] = ranks < np.repeat(counts, ending)

    def without_last(values: Any, sizes: np.ndarray) -> Any:
        return values if values is None else np.delete(values, np.cumsum(sizes)[is_cut] - 1, axis=0)

    return replace(
        table,
        observations=without_last(table.observations, lengths + 1),
        actions=without_last(table.actions, lengths),
        rewards=without_last(table.rewards, lengths),
        lengths=lengths - is_cut,
        terminated=table.terminated & ~is_cut,
        allowed={name: without_last(own, lengths + 1) for name, own in table.allowed.items()},
        context=context._replace(
            propensity=without_last(context.propensity, lengths), adjust=without_last(context.adjust, lengths + 1)
        ),
    )


def _ages(lengths: Int[np.ndarray, " episode"]) -> Int[np.ndarray, " step"]:
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
