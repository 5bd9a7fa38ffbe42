"""Fitted values, corrected by their own errors under weights (Kallus and Uehara 2020).

A step's weight is one over its propensity, times how much more often the policy is in such a state than the logs are.
The mean of the episodes' terms is right if either the values or the weights are.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fractile.offline.estimation.basis import Basis, basis_of, envelope, of_unit_size, sigmoids, standardized
from fractile.offline.estimation.logs import Logs
from fractile.offline.estimation.propensities import Propensities, fitted_propensities
from fractile.offline.estimation.values import Values, fitted_values

_RIDGE, _MOST_LEVERAGE = 1.0, 0.5
_PRIORS = 32, 2, 4  # For each part of the basis: the variance of a coefficient, over that of a step's error.
_SIGMOIDS = 16


class Fit(NamedTuple):
    logs: Logs
    basis: Basis
    values: Values
    propensities: Propensities
    terms: Float[np.ndarray, " episode"]  # Those of the judged episodes count.
    doubt: float  # The variance that they do not show, from where the policy goes and the logs seldom did.
    steps: float  # Of one of the policy's episodes, discounted.


def doubly_robust(logs: Logs) -> Fit:
    basis, propensities, steps = basis_of(logs), fitted_propensities(logs), logs.followed
    values = fitted_values(logs, basis)
    basis, starts = _with_values(logs, basis, values), logs.starts[logs.judged]
    ratios = propensities.ratios * logs.is_judged / propensities.ratios.mean()
    # What flows into each function equals what flows out of it (Liu et al. 2018), which is the transposed system.
    matrix, inflow = basis.bellman_matrix(logs, ratios), basis.summed(starts, np.ones(len(starts)), False)
    inverse = np.linalg.inv(matrix + _RIDGE * np.eye(len(matrix)))
    balance = inflow @ inverse
    weights = ratios * (basis.at_ticks(balance)[steps] + basis.of_offsets(balance))
    corrections = weights * values.residuals
    # A step's weight and residual follow its own luck, which hides part of its variance (MacKinnon and White 1985).
    leverages = np.clip(ratios * basis.leverages(logs, inverse), 0, _MOST_LEVERAGE)
    doubt = max(np.sum((weights * values.errors / (1 - leverages)) ** 2 - corrections**2), 0)
    # The ridge leaves its own multiple of `balance` unbalanced. There, the values are only as good as their prior.
    unbalanced = basis.split((_RIDGE * balance) ** 2)
    doubt += np.mean(values.errors**2) * sum(prior * own.sum() for prior, own in zip(_PRIORS, unbalanced))
    terms = values.of_ticks[logs.starts] + np.bincount(logs.episode[steps], corrections, len(logs.starts))
    return Fit(logs, basis, values, propensities, terms, float(doubt) / len(starts) ** 2, weights.sum() / len(starts))


def _with_values(logs: Logs, basis: Basis, values: Values) -> Basis:
    """So that the weights also balance what the trees found."""
    found = [values.of_ticks, values.of_trees, logs.clock]
    inputs = np.column_stack(list(map(standardized, found))).astype(np.float32)
    functions = np.hstack([of_unit_size(inputs), sigmoids(inputs, _SIGMOIDS)]) * envelope(logs)
    return basis._replace(dense=np.hstack([basis.dense, functions]))
