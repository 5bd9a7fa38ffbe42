"""The means of the `info` values at the end of training episodes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fractile.envs.reading import logged_keys
from fractile.envs.vector_env import Snapshot


class InfoMeans:
    def __init__(self, info_keys: Sequence[str]) -> None:
        self._totals = {key: np.zeros(2) for key in logged_keys(info_keys)}  # Each has a sum and a count.

    def add(self, figures: Float[np.ndarray, "env key"]) -> None:
        given = np.isfinite(figures)
        for total, own in zip(self._totals.values(), zip(figures.sum(axis=0, where=given), given.sum(axis=0))):
            total += own

    def taken(self) -> dict[str, float]:
        """The means since the last call."""
        means = {key: float(total / count) for key, (total, count) in self._totals.items() if count}
        self._totals = {key: np.zeros(2) for key in self._totals}
        return means

    def snapshot(self) -> Snapshot:
        return {f"infos.{key}": total for key, total in self._totals.items() if total[1]}

    def restore(self, snapshot: Snapshot) -> None:
        self._totals = {key: np.array(snapshot.get(f"infos.{key}", total)) for key, total in self._totals.items()}
