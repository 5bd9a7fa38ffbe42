"""Tests of the estimate's assumptions, on the residuals of its fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.signal import lfilter
from scipy.special import chdtrc

from fractile.offline.estimation.doubly_robust import Fit, doubly_robust
from fractile.offline.estimation.logs import Columns, Logs
from fractile.offline.estimation.relevance import SIGNIFICANT, association, bins_of, means_by, winsorized

_REFITS, _MOST_ADDED, _MOST_ACTIONS, _MOST_COLUMNS, _LAGS, _FADING = 3, 3, 8, 32, 3, 0.8
_TELLING = 4.5  # The z-score of significance. It is high, since up to 130 candidates are tested.
_FEWEST_STEPS, _MOST_STEPS = 50, 50_000
_CORRECTED, _TOLERATED = 0.03, 0.1  # Correlations of the history with the residuals.
_BY_CHANCE, _PERIODS, _FEWEST_TURNS = 1e-4, 20, 16

ADDED_PAST = (
    "Earlier steps predict what follows a row, beyond its own columns, so the estimate takes them into account."
)
ADDED_TIME = (
    f"Outcomes drift, or neighbouring episodes share their luck. So the estimate adjusts for the episodes' order, and "
    f"its intervals rest on {_PERIODS} periods. Naming a date with --adjust, or a --cluster, may narrow them."
)
ADDED_VARIANCE = "Outcomes jump or bend sharply near the policy's amounts, so the intervals are wider."


def corrected_fit(logs: Logs) -> tuple[Fit, list[str]]:
    """Refits with the corrections that the tests call for, and describes them."""
    fit, corrections = doubly_robust(logs), list[str]()
    for _ in range(_REFITS):
        if past := telling_past(fit, _CORRECTED):
            logs, correction = logs.with_columns(*map(Columns.of, past)), ADDED_PAST
        elif ADDED_TIME not in corrections and _drifts(fit):
            logs, correction = _by_periods(logs), ADDED_TIME
        else:
            break
        fit, corrections = doubly_robust(logs), [*corrections, correction]
    if roughness := _roughness(fit):
        fit = fit._replace(extra_variance=fit.extra_variance + roughness**2)
        corrections = [*corrections, ADDED_VARIANCE]
    return fit, list(dict.fromkeys(corrections))


def lacks_the_past(fit: Fit) -> bool:
    return bool(telling_past(fit, _TOLERATED))


def telling_past(fit: Fit, least_correlation: float) -> list[Float[np.ndarray, " time"]]:
    """A test of the Markov property: the features of the history that predict the residuals, best first."""
    logs, found = fit.logs, list[int]()
    later = np.flatnonzero((logs.age[logs.followed] > 0) & logs.is_judged)
    later = np.random.default_rng(0).permutation(later)[:_MOST_STEPS]
    if len(later) < _FEWEST_STEPS:
        return []
    steps, ages = logs.followed[later], np.maximum(logs.clock, np.minimum(logs.age, _LAGS))[logs.followed[later]]
    rests = np.array([winsorized(fit.values.errors[later]), *(own[steps] for own in _pasts(logs))])
    rests -= np.array([means_by(ages, own)[ages] for own in rests])
    # Partial out the present state, with which the history is correlated.
    present = fit.basis.dense[steps].astype(float)
    rests -= np.linalg.solve(present.T @ present + np.eye(present.shape[1]), present.T @ rests.T).T @ present.T
    errors, rests = rests[0], rests[1:]
    while len(found) < _MOST_ADDED:
        sums, sizes = rests @ errors, np.linalg.norm(rests, axis=1) + 1e-20
        spreads = np.maximum(np.sqrt(rests**2 @ errors**2), sizes * max(errors.std(), 1e-3 * logs.reward.std()))
        is_telling = np.abs(sums) > _TELLING * spreads
        correlations = is_telling * np.abs(sums) / (sizes * np.linalg.norm(errors) + 1e-20)
        if correlations.max() < least_correlation:
            break
        found.append(best := int(correlations.argmax()))
        direction = rests[best] / sizes[best]
        errors, rests = errors - direction * (direction @ errors), rests - np.outer(rests @ direction, direction)
        rests[np.linalg.norm(rests, axis=1) < 1e-3 * sizes] = 0
    return [own for place, own in enumerate(_pasts(logs)) if place in found] if found else []


def _pasts(logs: Logs) -> Iterator[Float[np.ndarray, " time"]]:
    """History features: the sum, a decayed sum and recent lags of actions and rewards, and each column's last value."""
    before = np.roll(logs.logged, 1, axis=0)
    if logs.is_factored:
        events = list(before.T[:_MOST_ACTIONS])
    else:
        actions, counts = np.unique(logs.logged[logs.steps], return_counts=True)
        events = [before == action for action in actions[np.argsort(-counts)[:_MOST_ACTIONS]]]
    starts = logs.starts[logs.episode]
    for event in (own * ~logs.first * 1.0 for own in (*events, logs.reward)):
        for fading in (1.0, _FADING):
            totals = lfilter([1], [1, -fading], event)
            yield totals - totals[starts] * fading**logs.age
        yield from (np.roll(event, lag) * (logs.age > lag) for lag in range(_LAGS))
    for values in logs.columns.values.T[~logs.columns.is_category][:_MOST_COLUMNS]:
        yield np.nan_to_num(np.where(logs.first, values, np.roll(values, 1)), nan=np.nan_to_num(values).mean())


def _roughness(fit: Fit) -> float:
    """A bound on the smoothing bias, where outcomes are not quadratic in the action near the policy's."""
    logs, values, steps, worst = fit.logs, fit.values.of_rows, fit.logs.followed, 0.0
    gains = logs.reward[steps + 1] + logs.onward[steps + 1] * values[steps + 1] - values[steps]
    for offsets in logs.offsets[logs.agrees].T:
        powers, bins = np.vander(offsets, 3), bins_of(offsets, False)
        rest = gains - powers @ np.linalg.lstsq(powers, gains)[0]
        if association(bins, winsorized(rest)).z > SIGNIFICANT:
            worst = max(worst, np.abs(means_by(bins, rest)[np.bincount(bins) > len(bins) / 20]).max())
    return worst * fit.steps


def _drifts(fit: Fit) -> bool:
    """Whether residuals are autocorrelated in time, at any scale. They are in a table that is sorted by reward."""
    logs = fit.logs
    moves = np.diff(np.bincount(logs.episode, logs.reward)[np.argsort(logs.time)])
    if min(np.sum(moves > 0), np.sum(moves < 0)) <= _FEWEST_TURNS:
        return False
    episodes, errors = logs.episode[logs.followed[logs.is_judged]], fit.values.errors[logs.is_judged]
    if len(episodes) < _PERIODS:
        return False
    units = np.unique(logs.unit[episodes], return_inverse=True)[1]
    errors = winsorized(np.bincount(units, errors)[np.argsort(means_by(units, logs.time[episodes]))])
    errors, size = errors - errors.mean(), 2
    while size <= len(errors) / 2:
        blocks = np.arange(len(errors)) // size
        sums, squares, fourths = (np.bincount(blocks, errors**power) for power in (1, 2, 4))
        excess = np.sum(sums**2 - squares) / np.sqrt(np.sum(squares**2 - fourths) + 1e-300)
        if chdtrc(len(sums), max(len(sums) + excess * np.sqrt(len(sums)), 0)) < _BY_CHANCE:
            return True
        size *= 3
    return False


def _by_periods(logs: Logs) -> Logs:
    """Makes periods of time the clusters, unless the user named clusters."""
    periods, has_none = logs.time * _PERIODS // len(logs.time), len(np.unique(logs.cluster)) == len(logs.cluster)
    logs = logs.with_columns(Columns.of((logs.time[logs.episode] + 0.5) / len(logs.time)))
    return replace(logs, cluster=periods, unit=periods) if has_none else logs
