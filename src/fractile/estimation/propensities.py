"""The second model: the chance that the logs do what a policy would. Where it is near 0, nothing shows what follows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.isotonic import isotonic_regression

from fractile.estimation.logs import Logs, StepFlags
from fractile.estimation.relevance import means_by
from fractile.estimation.trees import FOLDS, boosted, folds_of

_RARE, _ENOUGH_STEPS, _FEWEST_UNITS = 0.01, 10, 8
_SURPRISING = 7  # So many agreements would be expected, and next to none came.


class Propensities(NamedTuple):
    ratios: Float[np.ndarray, " followed"]  # One over the chance.
    unsupported: StepFlags
    is_a_gap: bool  # The unsupported steps stand apart from the others, and are not just the unluckiest of them.


def fitted_propensities(logs: Logs) -> Propensities:
    rows, fold, fitted = logs.state.at(logs.steps), folds_of(logs)[logs.steps], np.zeros(len(logs.steps))
    for is_held_out in (fold == own for own in range(FOLDS)):
        fitted[is_held_out] = boosted(rows, logs.agrees, is_held_out)(rows.values[is_held_out])
    chances = _calibrated(fitted, logs.agrees)
    levels = np.unique(chances, return_inverse=True)[1]
    is_rare = (chances < _RARE) & (np.bincount(levels, logs.agrees)[levels] < _ENOUGH_STEPS)
    if len(np.unique(logs.unit[logs.episode[logs.steps[is_rare]]])) < min(_FEWEST_UNITS, len(np.unique(logs.unit)) / 4):
        is_rare[:] = False  # A few clusters may all have had another action by chance.
    next_rarest = np.sort(chances[~is_rare])[: 3 * is_rare.sum()]
    is_a_gap = next_rarest.sum() / 3 > _SURPRISING + 3 * logs.agrees[is_rare].sum()
    ratios = 1 / (chances if logs.propensity is None else logs.propensity)[logs.agrees]
    if logs.is_continuous:  # A logged density lacks the size of the neighbourhood.
        ratios *= len(chances) / ratios.sum()
    return Propensities(ratios, is_rare & ~logs.agrees, bool(is_a_gap))


def _calibrated(fitted: Float[np.ndarray, " step"], agrees: StepFlags) -> Float[np.ndarray, " step"]:
    """Isotonic calibration makes each a share of real steps, so no weight runs away (van der Laan et al. 2025)."""
    groups = np.unique(fitted, return_inverse=True)[1]
    return isotonic_regression(means_by(groups, agrees), sample_weight=np.bincount(groups))[groups]
