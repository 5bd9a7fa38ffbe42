"""Whether a run has stopped improving, by its training episodes.

They are many and cost nothing, where evaluations are few. And the settings of evaluation then cannot affect learning.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from fractile.replay.replay import ReplayState
from fractile.replay.ring import Ring

_LOOKS_PER_PLATEAU, _LOOKS_PER_LENGTH = 24, 24
_SMOOTHED_LOOKS = 5
_LEAST_GAIN = 0.03  # As a share of the score, or of its rise so far if that is less.
_STANDARD_ERRORS = 2
_ROUNDING = 1e-5
_FAULTLESS_SHARE = 0.25  # Of the run's steps.


class Look(NamedTuple):
    """Totals of the training play, from the run's start."""

    step: float
    reward: float  # With that of the episodes under way.
    returns: float  # Of the episodes that have ended.
    episodes: float


def next_look(step: float, plateau_steps: int) -> int:
    return int(step + max(1, plateau_steps / _LOOKS_PER_PLATEAU, step / _LOOKS_PER_LENGTH))


def flat_since(looks: Sequence[Look], plateau_steps: int) -> int | None:
    """The step of the last gain, once `plateau_steps` and a quarter of the run have passed without another.

    A score that has never changed is no plateau: the first reward may be yet to come.
    """
    steps, scores, weights = _scores(looks)
    changed = np.flatnonzero(~np.isclose(scores, scores[:1], _ROUNDING, 0))
    if not len(changed):
        return None
    record, gained_at = scores[0], steps[changed[0]]
    for end in range(2, len(scores) + 1):
        recent = slice(max(0, end - _SMOOTHED_LOOKS), end)
        score = np.average(scores[recent], weights=weights[recent])
        noise = np.sqrt(np.mean(np.diff(scores[recent]) ** 2) / 2 / len(scores[recent]))
        if score > record + max(_STANDARD_ERRORS * noise, _LEAST_GAIN * min(abs(record), record - scores.min())):
            record, gained_at = score, max(gained_at, steps[end - 1])
    return int(gained_at) if looks[-1].step - gained_at >= max(plateau_steps, gained_at / 3) else None


def survives(looks: Sequence[Look], ring: Ring, replay: ReplayState) -> bool:
    """Whether a task that pays only for staying alive is solved: no episode terminates any more."""
    if looks[-1].reward <= 0:
        return False
    rewards, terminals = (np.asarray(replay.columns[name]) for name in ("reward", "cut"))
    paid = rewards[rewards != 0]  # Empty slots hold 0.
    if not len(paid) or paid.min() != paid.max() or not np.isclose(looks[-1].reward, paid[0] * looks[-1].step, 0.1):
        return False
    ages = ring.rows_to_cursor(jax.device_get(replay.cursor), np.arange(ring.slots))  # type: ignore[arg-type]
    is_recent = ages <= _FAULTLESS_SHARE * looks[-1].step / ring.num_envs
    return bool(terminals.any() and not terminals[np.asarray(is_recent)].any())


def _scores(looks: Sequence[Look]) -> tuple[Float[np.ndarray, " look"], ...]:
    """The steps, mean returns and episodes of the stretches in which episodes ended. Else, the reward per step."""
    totals = np.array([Look(0, 0, 0, 0), *looks], float)
    steps, reward, returns, episodes = np.diff(totals, axis=0).T
    sums, counts = (returns, episodes) if np.count_nonzero(episodes) > 1 else (reward, steps)
    return totals[1:, 0][counts > 0], sums[counts > 0] / counts[counts > 0], counts[counts > 0]
