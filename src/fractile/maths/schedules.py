"""Quantities that follow the step counter."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

Count = Int[Array, ""] | int  # Of steps or updates.


def is_on(number: Array | float) -> bool:
    """Whether a weight or a length is nonzero. A traced value always counts as nonzero."""
    return isinstance(number, Array) or number != 0


@dataclass(frozen=True)
class Linear:
    """Moves from `start` to `end` over `length_steps`, after `hold_steps`. With no length it is at its end."""

    start: float
    end: float
    length_steps: int
    hold_steps: int = 0

    @classmethod
    def constant(cls, value: float) -> "Linear":
        return cls(value, value, 0)

    def __call__(self, elapsed_steps: Count) -> Float[Array, ""]:
        if not is_on(self.length_steps):
            return jnp.float32(self.end)
        share = (elapsed_steps - self.hold_steps) / jnp.float32(self.length_steps)
        return self.start + (self.end - self.start) * jnp.clip(share, 0, 1)


@dataclass(frozen=True)
class Fading:
    """Falls to 0 as a cube, so that it spends most of its length at small values. With no length it stays."""

    start: float
    length_steps: int = 0

    def __call__(self, elapsed_steps: Count) -> Float[Array, ""] | float:
        return (
            self.start * Linear(1, 0, self.length_steps)(elapsed_steps) ** 3 if is_on(self.length_steps) else self.start
        )


@dataclass(frozen=True)
class UpdateSchedule:
    """Converts between steps and updates exactly, for Python's integers and for 32-bit arrays alike."""

    steps_per_update: float
    warmup_steps: int

    @cached_property
    def _ratio(self) -> tuple[int, int]:
        return Fraction(self.steps_per_update).limit_denominator(256).as_integer_ratio()

    def updates_due(self, steps: Any) -> Any:
        span, updates = self._ratio
        return _scaled((steps - self.warmup_steps) * (steps > self.warmup_steps), updates, span)

    def steady_updates(self, steps: int) -> int:
        """The number of updates in every so many steps after warm-up, or 0 if it is not constant."""
        span, updates = self._ratio
        return 0 if steps % span else steps // span * updates

    def steps_after_warmup(self, updates: Any) -> Any:
        return _scaled(updates, *self._ratio)


def _scaled(count: Any, numerator: int, denominator: int) -> Any:
    """floor(count * numerator / denominator), without a product that overflows."""
    return count // denominator * numerator + count % denominator * numerator // denominator
