"""One refusal for all of a table's columns, so that they can be settled in one go."""

import contextlib
from collections.abc import Iterator

from fractile.errors import FractileError, quoted

_MOST_EXPLAINED = 20


class Refusals:
    def __init__(self) -> None:
        self._messages: dict[str, str] = {}  # The first of each column.

    @contextlib.contextmanager
    def of(self, column: str) -> Iterator[None]:
        try:
            yield
        except FractileError as error:
            self._messages.setdefault(column, str(error))

    def __contains__(self, column: str) -> bool:
        return column in self._messages

    def check(self, seen: list[str]) -> None:
        """`seen` are the columns that have no role, and so can be left out."""
        messages = list(self._messages.values())
        if len(messages) > 1:
            spare = [quoted(name) for name in self._messages if name in seen]
            messages = [f"{len(messages):,} columns need a decision.", *messages[:_MOST_EXPLAINED]]
            messages += [f"To leave them out, add --ignore {' '.join(spare)}"] * (len(spare) > 1)
        if messages:
            raise FractileError("\n  ".join(messages))
