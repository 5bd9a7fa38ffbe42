"""Fixed functions of a logged step, in whose span values and the logs' own choices are fitted."""

import numpy as np
from jaxtyping import Float

from fractile.estimation.shadowing import Shadowed

Basis = Float[np.ndarray, "tick function"]

_RAMPS, _PERIODS, _MOST_ACTIONS = 384, 32, 32


def basis_of(log: Shadowed, timed: bool) -> Basis:
    """The inputs, the policy's own features, and random ramps over all that describes a step. The first is constant."""
    described, generator = description(log, timed), np.random.default_rng(0)
    directions = generator.standard_normal((described.shape[1], _RAMPS), np.float32)
    directions *= generator.random(directions.shape) < generator.uniform(0, 1, _RAMPS) ** 2 + 1.5 / len(directions)
    ramps = described @ directions
    ramps -= ramps[generator.integers(len(ramps), size=_RAMPS), np.arange(_RAMPS)]  # Each bends at a logged step.
    blocks = [described, log.features, standardized(np.maximum(ramps, 0, out=ramps))]
    if timed:
        period = log.age * min(1, _PERIODS / (log.age.max() + 1))
        blocks.append(period.astype(int)[:, None] == np.arange(int(period.max()) + 1))
    scaled = [weight * _of_unit_size(block) for weight, block in zip((1, 1, 2, 1), blocks)]
    return np.concatenate([np.full((len(described), 1), 10, np.float32), *scaled], axis=1)


def description(log: Shadowed, timed: bool) -> Float[np.ndarray, "tick input"]:
    """The action is part of it, since a value may jump where the policy changes its choice."""
    usual = np.argsort(-np.bincount(log.chosen))[:_MOST_ACTIONS]
    numbers = np.column_stack([log.inputs, log.value, *([log.age] if timed else [])])
    spread = numbers.std(axis=0)
    spread[np.all((numbers == 0) | (numbers == 1), axis=0) | (spread == 0)] = 0.5  # A rare category stays small.
    return np.column_stack([(numbers - numbers.mean(axis=0)) / spread, log.chosen[:, None] == usual]).astype(np.float32)


def standardized(values: Float[np.ndarray, "tick input"]) -> Float[np.ndarray, "tick input"]:
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.maximum(spread, 0.1 * spread.mean() + 1e-12)


def _of_unit_size(block: np.ndarray) -> Basis:
    centred = block.astype(np.float32) - block.mean(axis=0, dtype=np.float32)
    return centred / (np.sqrt(np.mean(centred**2) * block.shape[1]) + np.float32(1e-12))
