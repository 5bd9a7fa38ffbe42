"""Imports a table from its content."""

import itertools
from pathlib import Path

import minari

import fractile

_NUMBERS = itertools.count()


def imported(content, name="log.csv", **options):
    """What was understood, and the episodes as Minari itself reads them."""
    if name and isinstance(content, str | bytes):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        content = name
    result = fractile.import_table(content, dataset := f"logs/own-v{next(_NUMBERS)}", **options)
    fields = ("observations", "actions", "rewards", "terminations", "truncations")
    return result, [tuple(getattr(own, field).tolist() for field in fields) for own in minari.load_dataset(dataset)]


def lines(*rows):
    return "\n".join(rows) + "\n"
