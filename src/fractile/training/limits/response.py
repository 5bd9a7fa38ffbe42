"""How the costs answer the multipliers: a local linear model, fitted to noisy measurements."""

import numpy as np
from jaxtyping import Float

PerLimit = Float[np.ndarray, " limit"]
PerRound = Float[np.ndarray, "round limit"]

_OWN_SLOPE, _OWN_SPREAD, _CROSS_SPREAD = -0.3, 0.5, 0.1  # The slopes' prior.
_FLATTEST = -0.02
_CURVATURE, _ROUGHNESS = 0.15, 0.03  # The model's error at a distance of 1, by its square and by itself.
_SWEEPS = 20


def multipliers_for(
    aim: PerLimit, logs: PerRound, excesses: PerRound, errors: PerRound, low: PerLimit, high: PerLimit
) -> PerLimit:
    """The log multipliers, from `low` to `high`, at which each excess meets its aim. The model is around the last."""
    offsets, count = logs - logs[-1], len(aim)
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    # asinh keeps a cost far beyond its bound from tilting the fit.
    spreads = np.hypot(errors / np.hypot(1, excesses), _CURVATURE * distances**2 + _ROUGHNESS * distances)
    fits = np.array([_fitted(offsets, np.arcsinh(excesses[:, own]), spreads[:, own], own) for own in range(count)])
    misses, slopes, move = fits[:, 0] - np.arcsinh(aim), fits[:, 1:], np.zeros(count)
    for own in [*range(count)] * _SWEEPS:  # Projected Gauss-Seidel.
        step = -(misses[own] + slopes[own] @ move) / min(slopes[own, own], _FLATTEST)
        move[own] = np.clip(logs[-1, own] + move[own] + step, low[own], high[own]) - logs[-1, own]
    return logs[-1] + move


def _fitted(offsets: PerRound, values: np.ndarray, spreads: np.ndarray, own: int) -> Float[np.ndarray, " 1+limit"]:
    """One cost's intercept and slopes, by weighted least squares with the prior as further rows."""
    is_own = np.arange(offsets.shape[1]) == own
    rows = np.block([[np.ones((len(offsets), 1)), offsets], [np.zeros((len(is_own), 1)), np.eye(len(is_own))]])
    weights = 1 / np.concatenate([spreads, np.where(is_own, _OWN_SPREAD, _CROSS_SPREAD)])
    return np.linalg.lstsq(rows * weights[:, None], np.concatenate([values, is_own * _OWN_SLOPE]) * weights)[0]
