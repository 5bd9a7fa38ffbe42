"""The columns with the roles `propensity`, `adjust` and `cluster`, checked."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from fractile.errors import quoted
from fractile.offline.datasets.context import Context
from fractile.offline.tables.columns import Column
from fractile.offline.tables.dates import date_order
from fractile.offline.tables.endings import Episodes
from fractile.offline.tables.suspects import is_date
from fractile.offline.tables.table import Table

_ROUNDING = 1e-6


def context_of(
    table: Table,
    episodes: Episodes,
    action: Column,
    reward: Column,
    propensity: Column | None,
    adjust: Sequence[Column],
    cluster: Column | None,
    is_continuous: bool,
) -> Context:
    """The columns' values are in the order of the episodes."""
    starts = episodes.ordering.first & (episodes.copies > 0)
    context = Context(
        _chances(table, propensity, episodes, is_continuous) if propensity else None,
        cluster=np.unique(_clusters(table, cluster, episodes)[starts], return_inverse=True)[1] if cluster else None,
    )
    if (running := episodes.whole & ~episodes.steps).any():
        ages = episodes.lengths[episodes.ordering.episode[running]]
        choices = np.searchsorted(np.unique(action.known), action.values[running]) * (not is_continuous)
        context = context._replace(running=np.column_stack([ages, reward.values[running], choices]))
    if not adjust:
        return context
    ranks = [_ranks_in_time(table, column, episodes) for column in adjust]
    values = [column.with_gaps_as_a_category().values if own is None else own for column, own in zip(adjust, ranks)]
    return context._replace(
        adjust=np.repeat(np.column_stack(values).astype(np.float32), episodes.copies, axis=0),
        is_category=np.array([own is None and column.kind == "category" for column, own in zip(adjust, ranks)]),
        date=next((own[starts] for own in ranks if own is not None), None),
    )


def _chances(table: Table, column: Column, episodes: Episodes, is_continuous: bool) -> Float[np.ndarray, " step"]:
    chances = column.values[episodes.steps]
    if not (fits := (chances > 0) & (chances <= (np.inf if is_continuous else 1 + _ROUNDING))).all():
        index = int(episodes.ordering.rows[episodes.steps][fits.argmin()])
        wanted = "density, above 0" if is_continuous else "chance, above 0 and at most 1"
        found = (
            "the value is missing" if np.isnan(chances[fits.argmin()]) else f"it has {table.cell(index, column.name)}"
        )
        raise table.error(index, column.name, f"{found}, and must be the logged action's {wanted}.")
    return chances


def _clusters(table: Table, column: Column, episodes: Episodes) -> Int[np.ndarray, " row"]:
    found = episodes.ordering
    if column.missing.any():
        raise table.error(found.rows[column.missing.argmax()], column.name, "the value is missing. Fill it in.")
    if (changes := (np.diff(column.values) != 0) & ~found.first[1:]).any():
        raise table.error(
            found.rows[changes.argmax() + 1],
            column.name,
            "it changes within an episode, and a cluster holds whole episodes. For what the episodes pass through "
            f"together, use --adjust {quoted(column.name)}",
        )
    return column.values


def _ranks_in_time(table: Table, column: Column, episodes: Episodes) -> Float[np.ndarray, " row"] | None:
    """None where it is no date."""
    if not is_date(column):
        return None
    if not column.labels:
        return np.where(column.missing, np.nan, np.unique(column.values, return_inverse=True)[1])
    if (ranks := date_order(column)) is None and len(column.labels) > len(column.values) / 10:
        index = int(episodes.ordering.rows[0])
        advice = "Give numbers, or dates such as 2024-01-31 13:30 or 31.01.2024."
        raise table.error(index, column.name, f"{table.cell(index, column.name)} has no clear order. {advice}")
    return ranks
