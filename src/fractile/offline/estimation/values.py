"""The value model: fitted Q evaluation (Le et al. 2019) on the steps that agree with the policy.

Trees fit the Bellman residual, and alone would need one round for each step of the horizon. So between their rounds,
least-squares TD propagates the values over the whole horizon (Bradtke and Barto 1996).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import lu_factor, lu_solve

from fractile.offline.estimation.basis import Basis
from fractile.offline.estimation.logs import Columns, Logs
from fractile.offline.estimation.relevance import means_by
from fractile.offline.estimation.trees import FOLDS, boosted, folds_of

_RIDGE = 3.0  # Much less leaves the systems near singular.
_ROUNDS = 2


class Values(NamedTuple):
    """Fitted values. The trees' part is cross-fitted, and the linear part is the mean over the folds.

    The weights cancel any function of the basis, but not one that differs from fold to fold.
    """

    of_rows: Float[np.ndarray, " time"]
    of_trees: Float[np.ndarray, " time"]
    residuals: Float[np.ndarray, " followed"]  # The TD errors of these values.
    errors: Float[np.ndarray, " followed"]  # Out-of-fold TD errors, of both parts.
    pooled: Float[np.ndarray, " time"]  # With the trees averaged over folds, so equal states get equal values.


class _Fold(NamedTuple):
    linear: Float[np.ndarray, " time"]
    of_trees: Float[np.ndarray, " time"]
    rest: Float[np.ndarray, " followed"]  # The TD errors of the trees alone.
    errors: Float[np.ndarray, " followed"]


def fitted_values(logs: Logs, basis: Basis) -> Values:
    steps, fold = logs.followed, folds_of(logs)
    matrices = [basis.bellman_matrix(logs, 1.0 * (fold[steps] == own)) for own in range(FOLDS)]
    whole = sum(matrices) + _RIDGE * np.eye(len(matrices[0]))
    fits = [_without(logs, basis, fold[steps] == own, whole - matrix) for own, matrix in enumerate(matrices)]
    linear, of_trees, rest, errors = map(np.array, zip(*fits))
    own_trees, mean = np.choose(fold, of_trees), linear.mean(axis=0)
    residuals = np.choose(fold[steps], rest) - (rest - errors).mean(axis=0)
    return Values(mean + own_trees, own_trees, residuals, np.choose(fold[steps], errors), mean + of_trees.mean(axis=0))


def _without(logs: Logs, basis: Basis, is_held_out: np.ndarray, matrix: np.ndarray) -> _Fold:
    steps, factors, offsets = logs.followed, lu_factor(matrix), logs.offsets[logs.agrees]
    rows = Columns.joined(logs.state.at(steps), Columns.of(offsets))
    needed = np.flatnonzero(logs.is_reached)
    at_own_action = np.pad(logs.state.values[needed], ((0, 0), (0, offsets.shape[1])))

    def fall(values: np.ndarray, taken: np.ndarray) -> Float[np.ndarray, " followed"]:
        return taken - logs.onward[steps + 1] * values[steps + 1]

    def solved(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = lu_solve(factors, basis.summed(steps, errors * ~is_held_out))
        values = basis.at_rows(weights)
        return values, errors - fall(values, values[steps] + basis.of_offsets(weights))

    baseline = _baseline(logs)
    of_trees, rest = np.zeros(len(logs.first)), logs.reward[steps + 1] - fall(baseline, baseline[steps])
    linear, errors = solved(rest)
    for _ in range(_ROUNDS if logs.onward.any() else 1):
        trees, change = boosted(rows, errors, is_held_out), np.zeros(len(logs.first))
        change[needed] = trees(at_own_action)
        if not np.ptp(change[needed]):
            break
        of_trees, rest = of_trees + change, rest - fall(change, trees(rows.values) if offsets.size else change[steps])
        linear, errors = solved(rest)
    return _Fold(baseline + linear, of_trees, rest, errors)


def _baseline(logs: Logs) -> Float[np.ndarray, " time"]:
    """The mean reward times the expected steps left. It is subtracted so that the ridge does not shrink it."""
    goes_on = means_by(logs.clock[logs.steps], logs.onward[logs.steps + 1])
    lives = np.ones(len(goes_on) + 1) / (1 - min(goes_on[-1], 1 - 1e-6))
    for age in reversed(range(len(goes_on))):
        lives[age] = 1 + goes_on[age] * lives[age + 1]
    return logs.reward[logs.followed + 1].mean() * lives[logs.clock]
