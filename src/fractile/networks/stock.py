"""The stock: an episode's reward so far, less a threshold. A policy for the whole episode's risk depends on it."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from fractile.kernels.cosine import cos_pi
from fractile.maths.randomness import uniform
from fractile.networks.scales import Moments
from fractile.timestep import Leaves, StockInput

BEYOND = -0.1, 0.4  # How far thresholds go past the lowest and the highest return, as shares of their range.
MAX_UNITS = 2_048  # The stock is clipped to this many of its units.
_STOCK_PERIODS = np.geomspace(0.5, 2 * MAX_UNITS, 18, dtype=np.float32)
_TIME_PERIODS = 4 ** np.arange(1, 6.1, 0.625, dtype=np.float32)
_STEEPNESS = np.array([[300, 10, 2]], np.float32)  # Slopes of sigmoids at a stock of 0, where the utility has its kink.
_SMOOTH_STOCKS = np.array([[1, 3, 9, 27, 81, 243]], np.float32)  # In units: how far each sigmoid reaches.
_SMOOTH_STEPS = np.array([[2, 8, 32, 128, 512, 2_048]], np.float32)
_UNIT_BATCHES = 256  # The unit is frozen after so many batches, since any drift would shift the Fourier features.
_RETURNS, _MOST_STARTS, _MOST_START_BYTES = 1_024, 512, 2_000_000


class Recent(eqx.Module):
    """A ring buffer of the latest rows."""

    rows: Any
    count: Any

    @classmethod
    def empty(cls, size: int, like: Any) -> "Recent":
        return cls(jax.tree.map(lambda row: np.zeros((size, *row.shape), row.dtype), like), np.zeros((), np.int32))

    def with_first(self, batch: Any, wanted: Bool[Array, " batch"]) -> "Recent":
        def added(rows: Array, offered: Array) -> Array:
            place, rows = self.count % len(rows), jnp.asarray(rows)
            return rows.at[place].set(jnp.where(wanted.any(), offered[wanted.argmax()], rows[place]))

        return Recent(jax.tree.map(added, self.rows, batch), self.count + wanted.any())


class Stock(eqx.Module):
    """Tracks the stock, encodes it for the torso, and keeps what the data says of thresholds."""

    rewards: Moments
    returns: Recent  # Recent returns of whole episodes.
    starts: Recent  # Recent first observations, and their masks.
    threshold: Any  # Used by the trained policy. In training each episode draws its own.
    gamma: float = eqx.field(static=True)
    exact_share: float = eqx.field(static=True)  # The share of training thresholds that equal an observed return.
    is_smooth: bool = eqx.field(static=True, default=False)

    @classmethod
    def empty(
        cls,
        stacks: tuple[jax.ShapeDtypeStruct, ...],
        mask: jax.ShapeDtypeStruct | None,
        gamma: float,
        exact_share: float,
        is_smooth: bool = False,
    ) -> "Stock":
        starts = np.clip(
            _MOST_START_BYTES // sum(stack.size * stack.dtype.itemsize for stack in stacks), 1, _MOST_STARTS
        )
        zero = np.zeros((), np.float32)
        return cls(
            Moments.empty(1),
            Recent.empty(_RETURNS, zero),
            Recent.empty(int(starts), (stacks, mask)),
            zero,
            gamma,
            exact_share,
            is_smooth,
        )

    @property
    def input_count(self) -> int:
        if self.is_smooth:
            return _SMOOTH_STOCKS.size + _SMOOTH_STEPS.size * (self.gamma == 1)
        return 2 * (len(_STOCK_PERIODS) + len(_TIME_PERIODS) * (self.gamma == 1)) + _STEEPNESS.size

    def unit(self) -> Float[Array, ""]:
        return self.rewards.spread(1)[0]

    def inputs(self, tracked: StockInput) -> Float[Array, "env input"]:
        """Fourier features of the stock, which fit a step as well as a slope. With gamma = 1, time is an input too.

        Over a long episode their ripples would add up, and mislead a choice that rests on the utility's curvature.
        Smooth features are sigmoids of several widths.
        """
        stock = jnp.clip(tracked.surplus[:, None] / self.unit(), -MAX_UNITS, MAX_UNITS)
        if self.is_smooth:
            time = [tracked.steps[:, None] / _SMOOTH_STEPS - 0.5] * (self.gamma == 1)
            return 2 * jnp.tanh(jnp.concatenate([stock / _SMOOTH_STOCKS, *time], axis=1))
        turns = stock / _STOCK_PERIODS[None, :]
        if self.gamma == 1:
            turns = jnp.concatenate([turns, tracked.steps[:, None] / _TIME_PERIODS[None, :]], axis=1)
        waves = cos_pi(jnp.concatenate([2 * turns, 2 * turns - 0.5], axis=1))
        return jnp.concatenate([waves, 2 * jnp.tanh((stock + 0.01) * _STEEPNESS)], axis=1)

    def at(self, surplus: Float[Array, " env"], steps: Array, discount: Array | float = 1.0) -> StockInput:
        """The stock input. `discount` is the weight of the next reward in `surplus`."""
        limit = 4 * MAX_UNITS * self.unit()
        stock = jnp.clip(surplus / jnp.maximum(discount, 1e-30), -limit, limit)
        return StockInput(stock, jnp.broadcast_to(steps, stock.shape).astype(jnp.float32))

    def stepped(self, tracked: StockInput, reward: Float[Array, " env"]) -> StockInput:
        return self.at(tracked.surplus + reward, tracked.steps + 1, self.gamma)

    def thresholds(self, key: Array, count: int) -> Float[Array, " count"]:
        """Random thresholds: recent returns, values near them, and uniform values over and beyond their range."""
        returns, (kind, place, offset) = jnp.asarray(self.returns.rows), uniform(key, (3, count))
        filled = jnp.clip(self.returns.count, 1, len(returns))
        known = jnp.where(jnp.arange(len(returns)) < filled, returns, returns[0])
        span = jnp.maximum(known.max() - known.min(), self.unit())
        drawn = returns[(place * filled).astype(jnp.int32)]
        near = drawn + (kind > self.exact_share) * (offset - 0.5) * jnp.maximum(0.1 * span, self.unit())
        return jnp.where(kind < 0.7, near, known.min() + (BEYOND[0] + (1 + BEYOND[1] - BEYOND[0]) * offset) * span)

    def observed(
        self, rewards: Array, returns: Array, ended: Array, starts: tuple[Leaves, Array | None], started: Array
    ) -> "Stock":
        """Updates the unit, the recent returns and the first observations from a batch."""
        counts = (self.rewards.batches < _UNIT_BATCHES) & (rewards != 0).any()
        moments = jax.tree.map(
            lambda new, old: jnp.where(counts, new, old), self.rewards.observed(rewards[:, None]), self.rewards
        )
        return replace(
            self,
            rewards=moments,
            returns=self.returns.with_first(returns, ended),
            starts=self.starts.with_first(starts, started),
        )
