"""The propensity model: the probability that the logs take the policy's action. Near 0, that action has no support."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.isotonic import isotonic_regression
from sklearn.tree import DecisionTreeClassifier

from fractile.offline.estimation.logs import Columns, Logs, StepFlags
from fractile.offline.estimation.relevance import means_by
from fractile.offline.estimation.trees import FOLDS, boosted, folds_of

_RARE, _ENOUGH_STEPS, _FEWEST_UNITS = 0.01, 10, 8
_MOST_ROWS = 50_000
_SURPRISING = 7  # A group is unsupported if so many agreements were expected, and almost none came.


class Propensities(NamedTuple):
    ratios: Float[np.ndarray, " followed"]  # Inverse propensities.
    unsupported: StepFlags
    in_a_gap: StepFlags  # Unsupported steps that form a group apart, and not just the low tail of the propensities.


def fitted_propensities(logs: Logs) -> Propensities:
    rows = Columns.joined(logs.state, logs.columns.only(logs.calendar)).at(logs.steps)
    fold, fitted = folds_of(logs)[logs.steps], np.zeros(len(logs.steps))
    for is_held_out in (fold == own for own in range(FOLDS)):
        fitted[is_held_out] = boosted(rows, logs.agrees, is_held_out)(rows.values[is_held_out])
    chances = _calibrated(fitted, logs.agrees)
    levels = np.unique(chances, return_inverse=True)[1]
    is_rare = (chances < _RARE) & (np.bincount(levels, logs.agrees)[levels] < _ENOUGH_STEPS)
    # A few clusters may all have had another action by chance, and an action may be evenly rare.
    is_rare &= _units(logs, is_rare) >= min(_FEWEST_UNITS, _units(logs, slice(None)) / 4)
    is_rare &= is_rare.sum() * logs.agrees.mean() > _SURPRISING + 5 * logs.agrees[is_rare].sum()
    next_rarest = np.sort(chances[~is_rare])[: 3 * is_rare.sum()]
    stands_apart = next_rarest.sum() / 3 > _SURPRISING + 3 * logs.agrees[is_rare].sum()
    in_a_gap = (is_rare & stands_apart) | _never_followed(logs, rows.values, fitted, fold % 2 == 0)
    ratios = 1 / (chances if logs.propensity is None else logs.propensity)[logs.agrees]
    if logs.is_factored:  # A logged density is not the probability of a neighbourhood.
        ratios *= len(chances) / ratios.sum()
    return Propensities(ratios, (is_rare | in_a_gap) & ~logs.agrees, in_a_gap & ~logs.agrees)


def _never_followed(
    logs: Logs, rows: Float[np.ndarray, "step column"], fitted: Float[np.ndarray, " step"], half: StepFlags
) -> StepFlags:
    """Finds small unsupported groups, which boosting misses. Half of the steps find them, and half confirm them."""
    found = np.zeros(len(half), bool)
    for own in (half, ~half) if min(half.sum(), (~half).sum()) > 100 else ():
        sample = np.random.default_rng(0).permutation(np.flatnonzero(own))[:_MOST_ROWS]
        tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=24, min_samples_leaf=10, random_state=0)
        leaves = tree.fit(rows[sample], logs.agrees[sample]).apply(rows)
        elsewhere = np.flatnonzero(np.isin(leaves, leaves[logs.agrees]))
        lowest = logs.agrees[elsewhere[np.argsort(fitted[elsewhere])[: len(elsewhere) // 10 + 1]]].mean()
        for leaf in np.setdiff1d(leaves, leaves[elsewhere]):
            if _units(logs, (leaves == leaf) & ~own) * max(lowest, fitted[leaves == leaf].mean()) > _SURPRISING:
                found |= leaves == leaf
    return found


def _units(logs: Logs, steps: StepFlags | slice) -> int:
    return len(np.unique(logs.unit[logs.episode[logs.steps[steps]]]))


def _calibrated(fitted: Float[np.ndarray, " step"], agrees: StepFlags) -> Float[np.ndarray, " step"]:
    """Isotonic calibration, which keeps the inverse weights bounded (van der Laan et al. 2025)."""
    groups = np.unique(fitted, return_inverse=True)[1]
    return isotonic_regression(means_by(groups, agrees), sample_weight=np.bincount(groups))[groups]
