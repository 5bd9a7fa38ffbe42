"""The doubly robust estimate: fitted values, corrected by their weighted TD errors (Kallus and Uehara 2020).

A step's weight is its inverse propensity, times the ratio of the policy's state density to that of the logs. The mean
of the episodes' terms is consistent if either the values or the weights are.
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
    terms: Float[np.ndarray, " episode"]  # Only those of held-out episodes are used.
    extra_variance: float  # From states that the policy visits and the logs seldom did.
    steps: float  # The policy's expected discounted episode length.


def doubly_robust(logs: Logs) -> Fit:
    basis, propensities, steps = basis_of(logs), fitted_propensities(logs), logs.followed
    values = fitted_values(logs, basis)
    basis, starts = _with_values(logs, basis, values), logs.starts[logs.judged]
    ratios = propensities.ratios * logs.is_judged / propensities.ratios.mean()
    # The state density ratio solves the transposed system: its flow balances in each basis function (Liu et al. 2018).
    matrix, inflow = basis.bellman_matrix(logs, ratios), basis.summed(starts, np.ones(len(starts)), False)
    inverse = np.linalg.inv(matrix + _RIDGE * np.eye(len(matrix)))
    balance = inflow @ inverse
    weights = ratios * (basis.at_rows(balance)[steps] + basis.of_offsets(balance))
    corrections = weights * values.residuals
    # In-sample residuals understate the variance, so correct them by their leverage (MacKinnon and White 1985).
    leverages = np.clip(ratios * basis.leverages(logs, inverse), 0, _MOST_LEVERAGE)
    extra_variance = max(np.sum((weights * values.errors / (1 - leverages)) ** 2 - corrections**2), 0)
    # The ridge leaves part of the flow unbalanced. Add the prior variance of the values in those directions.
    unbalanced = basis.split((_RIDGE * balance) ** 2)
    extra_variance += np.mean(values.errors**2) * sum(prior * own.sum() for prior, own in zip(_PRIORS, unbalanced))
    terms = values.of_rows[logs.starts] + np.bincount(logs.episode[steps], corrections, len(logs.starts))
    return Fit(
        logs, basis, values, propensities, terms, float(extra_variance) / len(starts) ** 2, weights.sum() / len(starts)
    )


def _with_values(logs: Logs, basis: Basis, values: Values) -> Basis:
    """Adds the trees' values to the basis, so that the weights balance them too."""
    found = [values.of_rows, values.of_trees, logs.clock]
    inputs = np.column_stack(list(map(standardized, found))).astype(np.float32)
    functions = np.hstack([of_unit_size(inputs), sigmoids(inputs, _SIGMOIDS)]) * envelope(logs)
    return basis._replace(dense=np.hstack([basis.dense, functions]))
