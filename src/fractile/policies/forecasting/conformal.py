"""Corrects quantiles by their errors on held-out play, and measures how often the corrected interval holds."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.networks.quantile_network import CORRECTION_GROUPS, HIGH, LEVELS, LOW, PROBABILITIES, Correction

_OUTCOMES_PER_GROUP, _MOST = 100, 0.6
_ALIKE = 1.25  # Groups are joined while their widths stay within this factor.


class HeldOut(NamedTuple):
    """Predictions by networks that never saw these steps."""

    quantiles: Float[np.ndarray, "step level"]
    returns: Float[np.ndarray, " step"]
    outcome: Int[np.ndarray, " step"]  # A cluster's id, since neighbouring steps share most of their return.

    def where(self, wanted: np.ndarray) -> "HeldOut":
        return HeldOut(*(array[wanted] for array in self))


def pinball_losses(
    quantiles: Float[np.ndarray, "step level"], levels: Float[np.ndarray, " level"], returns: Float[np.ndarray, " step"]
) -> Float[np.ndarray, "step level"]:
    errors = returns[:, None] - quantiles
    return errors * (levels - (errors < 0))


def fitted_correction(held_out: HeldOut, resolution: float) -> Correction:
    """The last group is repeated to fill the arrays."""
    blank = np.zeros(0, np.float32)
    correction = Correction(blank, blank, np.array(resolution, np.float32))
    width = correction.width(held_out.quantiles)
    errors = (held_out.returns[:, None] - held_out.quantiles) / width
    groups = _groups(np.ravel(width), held_out.outcome)
    shifts = [_shifts(errors[group], len(set(held_out.outcome[group]))) for group in groups]
    middles = [np.log(width[group[len(group) // 2], 0]) for group in groups]
    places = np.minimum(np.arange(CORRECTION_GROUPS), len(groups) - 1)
    log_widths = np.array(middles)[places] + 1e-3 * np.arange(CORRECTION_GROUPS)
    return replace(correction, log_widths=log_widths.astype(np.float32), shifts=np.array(shifts, np.float32)[places])


def held(held_out: HeldOut, fold: Int[np.ndarray, " step"], resolution: float) -> Bool[np.ndarray, " step"]:
    """The coverage of the 90% interval. Each fold is corrected by the others, so it needs at least two."""
    inside = np.zeros(len(fold), bool)
    for number in np.unique(fold):
        own = held_out.where(fold == number)
        quantiles = np.sort(fitted_correction(held_out.where(fold != number), resolution)(own.quantiles, np))
        inside[fold == number] = (quantiles[:, LOW] <= own.returns) & (own.returns <= quantiles[:, HIGH])
    return inside


def _groups(width: Float[np.ndarray, " step"], outcome: Int[np.ndarray, " step"]) -> list[np.ndarray]:
    """The steps by rising width, in as many groups as each still have enough outcomes, or most of them."""
    order, enough = np.argsort(width, kind="stable"), min(_OUTCOMES_PER_GROUP, _MOST * len(np.unique(outcome)))
    splits = (np.array_split(order, count) for count in range(CORRECTION_GROUPS, 0, -1))
    groups = next(own for own in splits if all(len(np.unique(outcome[group])) >= enough for group in own))
    for place in reversed(range(1, len(groups))):
        if width[groups[place][-1]] < _ALIKE * width[groups[place - 1][0]]:
            groups[place - 1] = np.concatenate([groups[place - 1], groups.pop(place)])
    return groups


def _shifts(errors: Float[np.ndarray, "step level"], outcomes: int) -> Float[np.ndarray, " level"]:
    """Each level's own quantile of the errors, shrunk as far as chance could explain them (James and Stein 1961).

    The Anderson-Darling statistic says how far: chance alone makes it 1. A tail's shift outwards is kept, to be safe.
    """
    levels = np.clip(0.5 + (LEVELS - 0.5) * (1 + 1 / outcomes), 0, 1)  # The finite-sample correction.
    shifts = np.sort(errors, axis=0)[np.round(levels * (len(errors) - 1)).astype(int), np.arange(len(LEVELS))]
    misfit = outcomes * (((errors <= 0).mean(axis=0) - LEVELS) ** 2 / (LEVELS * (1 - LEVELS))) @ PROBABILITIES
    kept = 1 - 1 / max(misfit, 1)
    outwards = shifts * (LEVELS - 0.5) > 0
    return shifts * (kept + (1 - kept) * outwards * (2 * LEVELS - 1) ** 4)
