"""`fractile.import_table`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from fractile.errors import FractileError, import_extra, printable
from fractile.offline.datasets.censoring import mean_return
from fractile.offline.datasets.staging import new_dataset
from fractile.offline.datasets.stored_table import StoredTable
from fractile.offline.estimation.result import quantiles_of
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.rows import MISSING_LABEL

_MANY_CHOICES = 20


@dataclass(frozen=True)
class Imported:
    """What `fractile.import_table` understood. Printing it gives all of it as text.

    Attributes:
        path: The dataset's folder.
        episodes: How many there are.
        steps: The decisions in them.
        columns: Those that a policy sees, each a "number", a "flag" or a "category".
        actions: How often each was taken. If they are continuous, each column's (lowest, highest).
        mean_return: The logged one. An episode that was cut short counts for as long as it was seen.
    """

    path: Path
    episodes: int
    steps: int
    columns: dict[str, str]
    actions: dict[Any, Any]
    mean_return: float
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def import_table(
    table: Any,
    dataset: str,
    *,
    episode: str | None = None,
    action: str | Sequence[str] = "action",
    reward: str | None = None,
    cost: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    order: str | None = None,
    allowed: str | None = None,
    propensity: str | None = None,
    adjust: Sequence[str] = (),
    cluster: str | None = None,
    ignore: Sequence[str] = (),
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
    decimal: str | None = None,
    drop_incomplete: bool = False,
    continuous: bool = False,
    encoding: str | None = None,
) -> Imported:
    """Writes a table with a row for each decision as a Minari dataset. A column with no role is something seen.

    Args:
        table: The path of a CSV, Parquet or Excel file, or a DataFrame.
        dataset: A new id, such as "plant/march-v0".
        episode: The column that says which rows belong together, if it is not "episode". "none": each row stands alone.
        action: The column of what was decided, or a list of columns of numbers.
        reward: The column of what followed, of which more is better, if it is not "reward".
        cost: In its place, a column of which less is better. The reward is its negative.
        terminated: The column that is true where an episode ended, if it is not "terminated". Without one, each
            episode terminates at its last row.
        truncated: The column that is true where an episode was cut short, if it is not "truncated".
        order: The column that sorts an episode's rows. By default they are in order. "none": they surely are.
        allowed: The column that names the actions which each row allowed, as a list or with | between them.
        propensity: The column with the chance that the logging rule gave the logged action.
        adjust: Columns that an estimate must account for and a policy must not see. A date given as `order` is one.
        cluster: The column that says which episodes share a shock, such as a week or a shop.
        ignore: Columns to leave out.
        numbers: Columns to keep as numbers, whatever they look like.
        categories: Columns to keep as categories, whatever they look like.
        decimal: "." or ",", where the table does not make it clear.
        drop_incomplete: Cuts an episode short at its first missing action or reward.
        continuous: The action is an amount, which may lie between the logged ones. That holds anyway for several
            columns, and for over 256 different numbers.
        encoding: Of a text file, such as "cp1252". By default UTF-8, or what its byte-order mark says.
    """
    minari = import_extra("minari", "data", "Importing a table")
    import_extra("pyarrow", "data", "Importing a table")
    from fractile.offline.tables.decisions import Reading, decisions_in

    if decimal not in (None, ".", ","):
        raise FractileError(f"The decimal mark is . or , and not {decimal!r}.")
    if reward and cost:
        raise FractileError("Give a reward or a cost, and not both. For both, add a column with their difference.")
    actions, adjust, ignore, numbers, categories = (
        [own] if isinstance(own, str) else list(own or ())
        for own in (action or "action", adjust, ignore, numbers, categories)
    )
    reading = Reading(
        episode=episode,
        action=actions,
        reward=cost or reward or "reward",
        terminated=terminated,
        truncated=truncated,
        order=order,
        ignore=ignore,
        numbers=numbers,
        categories=categories,
        decimal=decimal,
        drop_incomplete=drop_incomplete,
        cost=bool(cost),
        continuous=continuous,
        encoding=encoding,
        allowed=allowed,
        propensity=propensity,
        adjust=adjust,
        cluster=cluster,
    )
    with new_dataset(minari, dataset) as staged:
        stored, notes = decisions_in(table, reading)
        seen = spaces.Box(-np.inf, np.inf, stored.observations.shape[1:], np.float32)
        storage = minari.dataset.minari_storage.MinariStorage.new(
            staged, seen, _space(stored), None, "hdf5", jpeg_encoding=False
        )
        metadata = stored.write(staged) | {"dataset_id": dataset, "minari_version": minari.__version__}
        storage.update_metadata(metadata | {"dataset_size": storage.get_size()})
    return _understood(stored, notes, minari.storage.get_dataset_path(dataset))


def _space(stored: StoredTable) -> spaces.Space[Any]:
    if isinstance(actions := stored.task.actions, FactoredActions):
        return spaces.Box(stored.actions.min(axis=0), stored.actions.max(axis=0), dtype=np.float64)
    return spaces.Discrete(actions.count)


def _described_actions(stored: StoredTable) -> tuple[dict[Any, Any], list[str]]:
    """A summary of the actions for `Imported`, and a text for each."""
    if isinstance(spec := stored.task.actions, FactoredActions):
        ranges = dict(zip(spec.names, zip(spec.low, spec.high)))
        far = np.sum(np.clip(stored.actions, spec.low, spec.high) != stored.actions, axis=0)
        return ranges, [
            f"any amount from {low:.6g} to {high:.6g}" + f"; {count:,} far outside, read as that bound" * bool(count)
            for (low, high), count in zip(ranges.values(), far.tolist())
        ]
    assert isinstance(spec, DiscreteActions)
    counts = np.bincount(stored.actions, minlength=spec.count).tolist()
    return dict(zip(spec.values, counts)), [f"{count:>8,}  {count / len(stored.rewards):6.1%}" for count in counts]


def _understood(stored: StoredTable, notes: Sequence[str], path: Path) -> Imported:
    leaves, lengths, steps = stored.task.observations.named, stored.lengths, len(stored.rewards)
    actions, texts = _described_actions(stored)
    span = f"{lengths.min():,}" + f" to {lengths.max():,}" * bool(np.ptp(lengths))
    lines = [
        f"Wrote {steps:,} decisions to {path}",
        f"{len(lengths):,} episodes, of length {span}",
        "Seen before each:",
    ]
    width = max(
        len(printable(str(name), 40)) for name in (*(leaf.path[0] for leaf in leaves), *stored.task.actions.names)
    )
    for leaf, values in zip(leaves, stored.observations.T):
        missing = np.mean(values == len(leaf.labels) - 1 if MISSING_LABEL in leaf.labels else np.isnan(values))
        labels, gaps = list(filter(None, leaf.labels)), f"; {missing:.1%} missing" if missing else ""
        about = {
            "number": f"from {np.nanmin(values):.6g} to {np.nanmax(values):.6g}",
            "flag": "true or false",
            "category": printable(f"{len(labels):,} kinds: {', '.join(labels[:20])}", 60),
        }
        lines.append(f"  {printable(str(leaf.path[0]), 40):{width}}  {leaf.kind:8}  {about[leaf.kind]}{gaps}")
    lines.append("Actions:")
    lines += [f"  {printable(name, 40):{width}}  {text}" for name, text in zip(stored.task.actions.names, texts)]
    if not stored.task.is_factored and len(actions) > _MANY_CHOICES and not isinstance(next(iter(actions)), str):
        lines.append("Each of these is a choice of its own. If they are amounts, import again with --continuous.")
    if stored.allowed:
        untaken = printable(", ".join(name for name in stored.allowed if name not in stored.task.actions.names), 200)
        lines.append(f"A policy will keep to those that {stored.task.allowed!r} names.")
        lines[-1] += f" It also names some that were never taken: {untaken}." * bool(untaken)
    lines.append(f"Logged return, of which more is better: mean {(mean := mean_return(stored)):.6g}")
    if stored.terminated.all():  # Else the mean would favour short episodes.
        low, median, high = quantiles_of(stored.returns(), [0.05, 0.5, 0.95])
        lines[-1] += f", with {low:.6g} at 5%, {median:.6g} at 50% and {high:.6g} at 95%"
    columns = {str(leaf.path[0]): leaf.kind for leaf in leaves}
    return Imported(path, len(lengths), steps, columns, actions, mean, "\n".join([*lines, *notes]))
