"""A table's column of allowed actions, as a flag for each name."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from fractile.errors import printable
from fractile.offline.tables.actions import MAX_CHOICES
from fractile.offline.tables.endings import Episodes
from fractile.offline.tables.episodes import Flags
from fractile.offline.tables.table import Table
from fractile.spaces.actions import ActionSpace
from fractile.spaces.allowed import among, names_in
from fractile.spaces.factored_actions import FactoredActions


def allowed_in(
    table: Table, column: str, spec: ActionSpace, episodes: Episodes, played: Int[np.ndarray, " step"]
) -> Iterator[tuple[str, Flags]]:
    """Names that were never taken are kept. An empty cell allows all, in a row that is no step."""
    rows, steps = episodes.ordering.rows, np.flatnonzero(episodes.steps)
    if isinstance(spec, FactoredActions):
        raise table.error(rows[0], column, "it lists allowed actions, and these are amounts. Leave it out.")
    cells = table.columns[column]
    cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|") if pa.types.is_nested(cells.type) else cells
    distinct = pc.unique(cells)
    kinds, lists = pc.index_in(cells, distinct).to_numpy()[rows], list(map(names_in, distinct.to_pylist()))
    others = sorted(name for name in set().union(*lists) if not any(among(spec.names, [name])))
    if len(others) > MAX_CHOICES:
        raise table.error(rows[0], column, f"it names {len(others):,} actions that were never taken. Check --allowed.")
    names = [*spec.names, *others]
    flags = np.array([among(names, own) for own in lists])[kinds]
    if (wrong := ~flags[steps, played]).any():
        index, action = int(rows[steps[wrong.argmax()]]), printable(spec.names[played[wrong.argmax()]])
        raise table.error(
            index,
            column,
            f"it does not name the row's own action, {action!r}. List all the allowed actions, with | between them.",
        )
    return zip(names, (flags | ~flags.any(axis=1, keepdims=True)).T)
