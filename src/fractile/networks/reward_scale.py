"""A running scale of rewards that is robust to outliers and to sparse rewards."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.maths.value_transform import NO_KNEE, ValueTransform

_EDGES = 2.0 ** np.arange(-48, 48, dtype=np.float32)  # A bin for 0, and then one for each doubling of a reward's size.
_BINS = len(_EDGES) + 1
_GAP_BINS = 6  # Outliers are at least 2**6 times the ordinary rewards.
_REACH_BINS = 32  # A reward below 2**-32 of the largest is rounding error.
_ORDINARY_SHARE, _GAP_SHARE = 0.25, 0.02  # Shares of the nonzero rewards: the least below a gap, and the most in it.
_FEWEST_ORDINARY = 16
_MOST_UNITS = 10  # The largest scaled size of a typical nonzero reward, however sparse they are.
_LEAST_KNEE = 2
_KNEE_DECAY = 0.99


def _bins_between(first: int, last: int) -> Float[np.ndarray, "bin bin"]:
    """Sums, for each bin, those from `first` to `last` places above it. The bin of 0 is left out."""
    places = np.arange(_BINS)[:, None] - np.arange(_BINS)[None, :]
    return ((first <= places) & (places <= last) & (np.arange(_BINS) > 0)[:, None]).astype(np.float32)


_SPANS = (1 - _GAP_BINS, 0), (1, _GAP_BINS), (_GAP_BINS + 1, _REACH_BINS), (_REACH_BINS + 1, _BINS)
_WINDOWS = np.hstack([_bins_between(*span) for span in _SPANS])


class RewardScale(eqx.Module):
    """The standard deviation of the ordinary rewards, or the size of their mean if that is larger.

    Rewards beyond a wide gap in size are outliers. They do not count for the unit, and the head learns them through a
    value transform. Its knees lie beyond the values learned until then, so those keep their meaning.
    """

    unit: Any
    whole_unit: Any  # The unit if the outliers counted too.
    sums: Any  # For each bin, the count of the rewards, their sum and the sum of their squares.
    last_ordinary: Any  # The last bin of ordinary rewards. It is fixed once a gap is found.
    knees: Any  # Of the value transform, low and high. Each follows the targets until its side has an outlier.
    has_far: Any  # Whether each side, low and high, has had an outlier.
    separates: bool = eqx.field(static=True)  # Whether the head can take a value transform.

    @classmethod
    def empty(cls, separates: bool) -> "RewardScale":
        sums, knees = np.zeros((3, _BINS), np.float32), np.full(2, _LEAST_KNEE, np.float32)
        units = np.ones((), np.float32), np.ones((), np.float32)
        return cls(*units, sums, np.array(_BINS, np.int32), knees, np.zeros(2, bool), separates)

    def transform(self) -> ValueTransform:
        low, high = jnp.where(self.has_far, self.knees, NO_KNEE)
        return ValueTransform(-low, high, jnp.maximum(self.whole_unit / self.unit, 1))

    def observed(self, column: Float[Array, "batch 1"]) -> "RewardScale":
        rewards = column[:, 0]
        bins = jnp.sum(jnp.abs(rewards)[:, None] >= _EDGES[None, :], axis=1)
        members = (bins[:, None] == np.arange(_BINS)[None, :]).astype(jnp.float32)
        sums, last = self.sums + jnp.stack([jnp.ones_like(rewards), rewards, rewards**2]) @ members, self.last_ordinary
        if self.separates:
            last = jnp.where(last < _BINS, last, _middle_of_gap(sums[0]))
        has_far = self.has_far | jnp.any((bins > last)[None, :] & jnp.stack([rewards < 0, rewards > 0]), axis=1)
        unit, whole_unit = (_unit(sums, np.arange(_BINS) <= end) for end in (last, _BINS))
        return replace(self, unit=unit, whole_unit=whole_unit, sums=sums, last_ordinary=last, has_far=has_far)

    def after_update(self, targets: Float[Array, "batch atom"]) -> "RewardScale":
        reached = jnp.maximum(jnp.stack([-targets.min(), targets.max()]), _LEAST_KNEE)
        return replace(self, knees=jnp.where(self.has_far, self.knees, jnp.maximum(_KNEE_DECAY * self.knees, reached)))


def _unit(sums: Float[Array, "3 bin"], counted: Any) -> Float[Array, ""]:
    count, total, squares = jnp.sum(sums, axis=1, where=counted[None, :])
    mean, others = total / count, jnp.maximum(count - sums[0, 0], 1)
    variance = jnp.maximum(jnp.maximum(squares / count - mean**2, mean**2), squares / others / _MOST_UNITS**2)
    return jnp.where(variance > 0, jnp.sqrt(variance), 1)


def _middle_of_gap(counts: Float[Array, " bin"]) -> Array:
    """The middle bin of the lowest gap with many rewards just below it and some above, or `_BINS` if there is none."""
    (below, within, above, out_of_reach), total = (counts @ _WINDOWS).reshape(4, -1), counts[1:].sum()
    is_gap = (below >= jnp.maximum(_ORDINARY_SHARE * total, _FEWEST_ORDINARY)) & (within <= _GAP_SHARE * total)
    is_gap &= (above > within) & (out_of_reach == 0)
    return jnp.min(jnp.where(is_gap, np.arange(_BINS, dtype=np.int32) + _GAP_BINS // 2, _BINS))
