"""Where the logs almost never do what a policy would. No estimate can know what follows there."""

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from fractile.estimation.basis import Basis
from fractile.estimation.shadowing import Shadowed

RARE = 0.01
_RIDGE, _NEWTON_STEPS, _MOST_STEPS = 0.1, 10, 20_000


def unsupported_steps(log: Shadowed, basis: Basis) -> Bool[np.ndarray, " step"]:
    """By a logistic regression of whether the logs agreed with the policy."""
    agreed = log.agrees
    sample = np.random.default_rng(0).permutation(len(agreed))[:_MOST_STEPS]
    rows, weights, ridge = (
        basis[log.steps[sample]],
        np.zeros(basis.shape[1], np.float32),
        _RIDGE * np.eye(basis.shape[1]),
    )
    for _ in range(_NEWTON_STEPS):
        chances = expit(rows @ weights)
        scaled = rows * np.sqrt(chances * (1 - chances))[:, None]
        weights += np.linalg.solve(scaled.T @ scaled + ridge, rows.T @ (agreed[sample] - chances) - _RIDGE * weights)
    return (expit(basis[log.steps] @ weights) < RARE) & ~agreed
