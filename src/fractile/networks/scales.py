"""Running scales of observations and rewards."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from fractile.kernels.control import materialize
from fractile.maths.value_transform import IDENTITY, Transform
from fractile.networks.quartiles import Quartiles
from fractile.networks.reward_scale import RewardScale

# As shares of the mean: the standard deviation that float32 rounding gives a constant, and the floor on any.
_ROUNDING, _FINEST = 1e-6, 1e-5
_LIMIT = 10
_FRAMES = 4  # Of each batch, for a background. More would cost time and add little.


class Moments(eqx.Module):
    """The mean and variance of every batch seen, for each position on the last axis."""

    mean: Any
    variance: Any
    batches: Any  # Where values may be missing, each position counts its own.
    quartiles: Quartiles | None = None

    @classmethod
    def empty(cls, size: int, with_gaps: bool = False, robust: bool = False) -> "Moments":
        zeros = np.zeros(size, np.float32)
        batches = np.zeros(size if with_gaps else (), np.float32)
        return cls(zeros, zeros.copy(), batches, Quartiles.empty(size) if robust else None)

    def observed(self, values: Float[Array, "*batch size"]) -> "Moments":
        rows = values.reshape(-1, values.shape[-1])
        if self.batches.ndim:
            weight: Any = jnp.mean(rows == rows, axis=0)
            mean, variance = (jnp.nan_to_num(moment(rows, axis=0)) for moment in (jnp.nanmean, jnp.nanvar))
            share = weight / jnp.maximum(self.batches + weight, 1e-30)
        else:
            weight, mean, variance, share = 1, rows.mean(axis=0), rows.var(axis=0), 1 / (self.batches + 1)
        gap = mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * variance
        quartiles = self.quartiles and self.quartiles.observed(rows)
        return Moments(self.mean + share * gap, variance, self.batches + weight, quartiles)

    def spread(self, least_share_of_mean: float) -> Float[Array, " size"]:
        """The standard deviation, kept above a share of the mean so that constant values have a scale too."""
        spread = jnp.maximum(jnp.sqrt(self.variance), least_share_of_mean * jnp.abs(self.mean))
        return jnp.where(spread > 0, spread, 1)

    def standardized(self, values: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        """A position that never varied gives 0, since no weight has been trained on it."""
        shape = (1,) * (values.ndim - 1) + (-1,)
        varies = (jnp.sqrt(self.variance) > _ROUNDING * jnp.abs(self.mean)).reshape(shape)
        standard = (values - self.mean.reshape(shape)) / self.spread(_FINEST).reshape(shape)
        detail = 0 if self.quartiles is None else self.quartiles.detail(values, self.spread(_FINEST))
        return jnp.where(varies, jnp.clip(standard, -_LIMIT, _LIMIT) + detail, 0)


class Background(eqx.Module):
    """Each pixel's mean. Without it, the few pixels that move are lost among those that never do."""

    mean: Any
    variance: Any  # Of each channel, about its pixels' own means.
    farthest: Any  # The largest distance from them, in each channel.
    batches: Any

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Background":
        return cls(*(np.zeros(own, np.float32) for own in (shape, shape[-1:], shape[-1:], ())))

    def observed(self, values: Float[Array, "batch 1 height width channel"]) -> "Background":
        frames, share = materialize(values[:: max(1, len(values) // _FRAMES), 0]), 1 / (self.batches + 1)
        mean = self.mean + share * (frames.mean(axis=0) - self.mean)
        gaps = (frames - mean[None]).reshape(-1, len(self.variance))
        variance = self.variance + share * (jnp.mean(gaps**2, axis=0) - self.variance)
        return Background(mean, variance, jnp.maximum(self.farthest, jnp.abs(gaps).max(axis=0)), self.batches + 1)

    def standardized(self, values: Float[Array, "batch height width frame channel"]) -> Float[Array, "*same"]:
        """The unit is wide enough that no colour seen is clipped, however rare. A channel that never varied gives 0."""
        unit = jnp.maximum(jnp.sqrt(self.variance), self.farthest / _LIMIT)
        factor = jnp.where(unit > 0, 1 / unit, 0).reshape(1, 1, 1, 1, -1)
        return jnp.clip((values - self.mean[None, :, :, None, :]) * factor, -2 * _LIMIT, 2 * _LIMIT)


Scale = Moments | Background | None


class Scales(eqx.Module):
    """One entry for each leaf of the observation, and one for rewards. None where nothing is scaled."""

    obs: tuple[Scale, ...]
    reward: Moments | RewardScale | None
    least_unit: float = eqx.field(static=True, default=0.0)
    reward_size: float = eqx.field(static=True, default=1.0)

    def reward_unit(self) -> Float[Array, ""]:
        """The reward scale: learned values times this are in the environment's units."""
        if self.reward is None:
            return jnp.float32(1)
        unit = self.reward.spread(1)[0] if isinstance(self.reward, Moments) else self.reward.unit
        return jnp.maximum(unit, self.least_unit) / self.reward_size

    def value_transform(self) -> Transform:
        return self.reward.transform() if isinstance(self.reward, RewardScale) and self.reward.separates else IDENTITY

    def has_far_penalty(self) -> Bool[Array, ""] | None:
        return self.reward.has_far[0] if isinstance(self.reward, RewardScale) else None

    def after_update(self, targets: Float[Array, "batch atom"]) -> "Scales":
        return replace(self, reward=self.reward.after_update(targets)) if isinstance(self.reward, RewardScale) else self
