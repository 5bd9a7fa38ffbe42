"""Fixed functions of a logged step, in whose span values and the logs' own choices are fitted."""

import numpy as np
from jaxtyping import Float

from fractile.estimation.shadowing import Shadowed

Basis = Float[np.ndarray, "row function"]

_RAMPS, _PERIODS, _MOST_ACTIONS = 384, 32, 32


def basis_of(log: Shadowed, described: Float[np.ndarray, "row input"], timed: bool) -> Basis:
    """The inputs, the policy's own features, and random ramps over all that describes a step. The first is constant."""
    generator, copies = np.random.default_rng(0), (len(described) // len(log.age), 1)
    directions = generator.standard_normal((described.shape[1], _RAMPS), np.float32)
    directions *= generator.random(directions.shape) < generator.uniform(0, 1, _RAMPS) ** 2 + 1.5 / len(directions)
    ramps = described @ directions
    ramps -= ramps[generator.integers(len(ramps), size=_RAMPS), np.arange(_RAMPS)]  # Each bends at a logged step.
    blocks = [described, np.tile(log.features, copies), standardized(np.maximum(ramps, 0, out=ramps))]
    if timed:
        period = log.age * min(1, _PERIODS / (log.age.max() + 1))
        blocks.append(np.tile(period.astype(int)[:, None] == np.arange(int(period.max()) + 1), copies))
    scaled = [weight * _of_unit_size(block) for weight, block in zip((1, 1, 2, 1), blocks)]
    return np.concatenate([np.full((len(described), 1), 10, np.float32), *scaled], axis=1)


def description(log: Shadowed, timed: bool) -> Float[np.ndarray, "row input"]:
    """A row for each tick. The action is part of it, since a value may jump where the policy changes its choice.

    No logged action equals a continuous policy's. So there, the rows come a second time, with the logged actions.
    """
    numbers = np.column_stack([log.inputs, log.value, *([log.age] if timed else [])])
    spread = numbers.std(axis=0)
    spread[np.all((numbers == 0) | (numbers == 1), axis=0) | (spread == 0)] = 0.5  # A rare category stays small.
    numbers = (numbers - numbers.mean(axis=0)) / spread
    if not log.is_continuous:
        usual = np.argsort(-np.bincount(log.chosen))[:_MOST_ACTIONS]
        return np.column_stack([numbers, log.chosen[:, None] == usual]).astype(np.float32)
    logged = log.chosen.copy()
    logged[log.steps] = log.logged[log.steps]
    actions = np.concatenate([log.chosen, logged])
    changes = actions - np.tile(log.chosen, (2, 1))
    return np.column_stack([np.tile(numbers, (2, 1)), standardized(actions), standardized(changes)]).astype(np.float32)


def standardized(values: Float[np.ndarray, "tick input"]) -> Float[np.ndarray, "tick input"]:
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.maximum(spread, 0.1 * spread.mean() + 1e-12)


def _of_unit_size(block: np.ndarray) -> Basis:
    centred = block.astype(np.float32) - block.mean(axis=0, dtype=np.float32)
    return centred / (np.sqrt(np.mean(centred**2) * block.shape[1]) + np.float32(1e-12))
