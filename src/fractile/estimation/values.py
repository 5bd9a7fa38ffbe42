"""A policy's mean return, by fitted evaluation that is corrected by its own errors (Kallus and Uehara 2020).

The values are linear in a basis, so their fixed point is one linear system (Bradtke and Barto 1996). The transposed
system gives weights, under which the logged steps stand for those that the policy would take. Each episode then gives
one term, whose mean is right if either the values or the weights are, and whose spread gives the interval.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.estimation.basis import Basis
from fractile.estimation.shadowing import Shadowed

_FOLDS = 5
_RIDGE = 3.0  # Much less leaves the systems near singular.
_PRIOR = 4.0  # The variance of a weight, over that of a step's error.

Ticks = Int[np.ndarray, " step"]


class Terms(NamedTuple):
    values: Float[np.ndarray, " judged"]  # One for each episode. Their mean is the estimate.
    doubt: float  # The variance that they do not show, from where the policy goes and the logs seldom did.


@dataclass(frozen=True, eq=False)
class Fitted:
    """From `steps` whose logged actions the basis describes. Their rows of it lie `offset` after the ticks' own."""

    log: Shadowed
    basis: Basis
    onward: Float[np.ndarray, " tick"]  # What the value at a tick counts for in the step that led to it.
    steps: Ticks
    offset: int = 0

    def values(self) -> Float[np.ndarray, " tick"]:
        return (self.basis @ self._weights[:, -1].astype(np.float32)).astype(float)

    def errors(self, values: Float[np.ndarray, " tick"], steps: Ticks) -> Float[np.ndarray, " step"]:
        return self.log.reward[steps + 1] + self.onward[steps + 1] * values[steps + 1] - values[steps + self.offset]

    def terms(self, judged: Bool[np.ndarray, " episode"]) -> Terms:
        """A fit's errors on its own episodes are too small, so each has the values that the other folds give."""
        log, fold = self.log, np.resize(self.log.episode % _FOLDS, len(self.basis))
        values = (self.basis @ self._weights.astype(np.float32))[np.arange(len(fold)), fold].astype(float)
        steps, starts = self.steps[judged[log.episode[self.steps]]], log.starts[judged]
        balance = _solved(self._system(steps)[0].T, self.basis[starts].sum(axis=0, dtype=float))
        errors = self.errors(values, steps)
        corrections = (self.basis[steps + self.offset] @ balance) * errors
        # The ridge leaves its own multiple of `balance` unbalanced. There, the values are only as good as their prior.
        prior = np.mean(errors**2) * _PRIOR if len(steps) else np.inf
        doubt = prior * np.sum((_RIDGE * balance / len(starts)) ** 2)
        return Terms(values[starts] + np.bincount(log.episode[steps], corrections, len(judged))[judged], float(doubt))

    @cached_property
    def _weights(self) -> Float[np.ndarray, "function fit"]:
        """Without each fold in turn, and last with them all."""
        systems = [self._system(self.steps[self.log.episode[self.steps] % _FOLDS == own]) for own in range(_FOLDS)]
        matrix, target = (np.sum(own, axis=0) for own in zip(*systems))
        fits = [_solved(matrix - own[0], target - own[1]) for own in systems]
        return np.stack([*fits, _solved(matrix, target)], axis=1)

    def _system(self, steps: Ticks) -> tuple[Float[np.ndarray, "function function"], Float[np.ndarray, " function"]]:
        matrix, target = np.zeros((self.basis.shape[1],) * 2), np.zeros(self.basis.shape[1])
        for part in np.array_split(steps, 1 + len(steps) // 8_192):
            now = self.basis[part + self.offset].astype(float)
            matrix += now.T @ (now - self.onward[part + 1, None] * self.basis[part + 1])
            target += now.T @ self.log.reward[part + 1]
        return matrix, target


def _solved(matrix: np.ndarray, target: np.ndarray) -> Float[np.ndarray, " function"]:
    return np.linalg.solve(matrix + _RIDGE * np.eye(len(matrix)), target)
