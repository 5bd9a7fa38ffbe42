"""Fits the model of one kind of return. Every episode trains two of its networks, and corrects the third."""

import numpy as np
from jaxtyping import Int

from fractile.networks.quantile_network import LEVELS, PROBABILITIES, Quantiles, ReturnModel
from fractile.policies.forecaster import FOLDS
from fractile.policies.forecasting.conformal import HeldOut, fitted_correction, held, pinball_losses
from fractile.policies.forecasting.pace import Pace
from fractile.policies.forecasting.playing import Steps
from fractile.policies.forecasting.regression import completed, trained
from fractile.policies.forecasting.returns import Examples, Indices, Returns

Folds = Int[np.ndarray, " step"]

_UPDATES = 400, 3_000  # The least and the most, for each network.
_STEPS_PER_UPDATE = 25
_HELD_OUT_STEPS = 24_000
_HEAD_SHARES = np.linspace(0, 0.9, 10, dtype=np.float32)
_RESOLUTION = 1e-3


def folds_of(steps: Steps) -> Folds:
    """Whole episodes go to each fold in turn, since an episode's steps share one outcome. A very long one is split."""
    longest = max(1, np.count_nonzero(~steps.exploring) // FOLDS)
    piece = np.cumsum(steps.age % longest == 0) - 1
    only_explores = np.bincount(piece, ~steps.exploring) == 0  # Assigned last, so that no fold has only these.
    return np.argsort(np.argsort(only_explores, kind="stable"))[piece] % FOLDS


def cross_fitted(
    returns: Returns, folds: Folds, head: Quantiles | None, generator: np.random.Generator, pace: Pace
) -> ReturnModel:
    """The agent's own quantiles, in `head`, are averaged in as far as they help on held-out play."""
    steps, starts = returns.steps, _measured(returns, generator)
    examples, fold = returns.examples(starts, len(folds), generator), folds[starts]
    updates = int(np.clip(len(folds) // _STEPS_PER_UPDATE, *_UPDATES))
    members, quantiles, followed = [], np.zeros((len(starts), len(LEVELS)), np.float32), examples.rewards.copy()
    for number in range(FOLDS):
        pace.pause()
        deadline = pace.deadline.part(1 / (FOLDS + 1 - number))  # One more share is for the correction.
        members.append(member := trained(returns, np.flatnonzero(folds != number), updates, generator, deadline))
        unseen = Examples._make(array[fold == number] for array in examples)
        quantiles[fold == number] = member(unseen.inputs, np)
        followed[fold == number] = completed(member, unseen, generator, draws=1)[:, 0]

    share = np.float32(0)
    if head is not None:
        gap = head[steps.row[starts]] - quantiles
        losses = [pinball_losses(quantiles + own * gap, LEVELS, followed).mean(axis=0) for own in _HEAD_SHARES]
        share = _HEAD_SHARES[np.argmin(losses @ PROBABILITIES)]
        quantiles += share * gap
    held_out = HeldOut(quantiles, followed, np.cumsum(steps.age % returns.shared_steps == 0)[starts])
    resolution = _resolution(followed)
    # Returns that are mostly the networks' own forecasts would check nothing.
    is_checkable = examples.discount.mean() < 0.5 and np.ptp(fold) > 0 and examples.reported.any()
    coverage = held(held_out, fold, resolution)[examples.reported].mean() if is_checkable else np.nan
    correction = fitted_correction(held_out, resolution)
    return ReturnModel(tuple(members), np.array(share), correction, np.array(coverage, np.float32))


def _measured(returns: Returns, generator: np.random.Generator) -> Indices:
    """Steps of the policy's plain play whose returns were mostly seen.

    They are chosen by their age, since keeping those that happened to end in time would select by the outcome.
    """
    starts = np.flatnonzero(~returns.steps.exploring)
    starts = generator.permutation(starts)[:_HELD_OUT_STEPS]
    discount, age = returns.examples(starts, len(returns.steps.row), generator).discount, returns.steps.age[starts]
    unseen = (np.bincount(age, discount) / np.maximum(np.bincount(age), 1))[age]
    return starts[unseen <= max(0.1, np.quantile(unseen, 0.3))]


def _resolution(returns: np.ndarray) -> float:
    """A minimum width, so that an interval covers a certain return. It scales with the spread, or else the mean."""
    spread, size = float(np.median(np.abs(returns - np.median(returns)))), float(np.abs(returns).mean())
    return _RESOLUTION * (spread if spread > 1e-5 * size else size) or 1e-9
