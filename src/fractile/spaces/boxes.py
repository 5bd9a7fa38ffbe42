"""Continuous action spaces. Inside the library, an action is a vector of numbers from -1 to 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.spaces.rows import coded_rows, column_leaf, folded
from fractile.spaces.values import CAST_ERRORS, real_array

MAX_DIMENSIONS = 4_096
_AS_GOOD_AS_INFINITE = 1e30  # Environments write the largest float where they mean no bound.
_ROUNDING = 1e-5  # How far a given action may lie outside, as a share of its bounds' size.


@dataclass(frozen=True)
class BoxSpec:
    """Maps such vectors to the space's own actions. It has the methods of `ActionSpec`."""

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    dtype: str
    names: tuple[str, ...] = field(default=(), compare=False)  # Of the dimensions: a table's columns.

    count: ClassVar[int] = 1  # A critic is given one action, and answers for that alone.
    unknown: ClassVar[int] = -2
    number_type: ClassVar[str] = "float32"

    def __post_init__(self) -> None:
        if not 0 < len(self.low) == len(self.high) == math.prod(self.shape) <= MAX_DIMENSIONS:
            raise FractileError(f"An action has the shape {self.shape}, and must have 1 to {MAX_DIMENSIONS:,} numbers.")
        for place, (low, high) in enumerate(zip(self.low, self.high)):
            if not -_AS_GOOD_AS_INFINITE < low <= high < _AS_GOOD_AS_INFINITE:
                raise FractileError(
                    f"{self.name_of(place)} runs from {low:g} to {high:g}, and every dimension of an action needs "
                    "finite bounds. Give the action space the range that is really of use. If the environment is in "
                    "Gymnasium's ClipAction, drop that wrapper: it removes the bounds, and no action leaves them."
                )

    @classmethod
    def of(cls, space: spaces.Box) -> "BoxSpec":
        low, high = (tuple(end.ravel().tolist()) for end in (space.low, space.high))
        return cls(space.shape, low, high, str(space.dtype))

    @property
    def number_shape(self) -> tuple[int]:
        return (len(self.low),)

    @property
    def is_of_a_table(self) -> bool:
        return bool(self.names)

    @property
    def text(self) -> str:
        ranges = [f"{low:.7g} to {high:.7g}" for low, high in zip(self.low, self.high)]
        return f"shape {self.shape}, from {', '.join(ranges if len(set(ranges)) > 1 else ranges[:1])}"

    def name_of(self, dimension: int) -> str:
        place = ", ".join(map(str, np.unravel_index(dimension, self.shape)))
        return self.names[dimension] if self.names else f"action[{place}]" if place else "action"

    def label(self, number: Float[np.ndarray, " dimension"]) -> str:
        return ", ".join(f"{value:.3g}" for value in self.scaled(number).ravel())

    def places(self, numbers: Any) -> Any:
        """Where the distribution of each of these actions is, on the axis of actions."""
        return np.zeros(numbers.shape[:-1], np.int32)

    def action(self, number: Any) -> Any:
        return self.actions(np.asarray(number))

    def actions(self, numbers: Any, xp: Any = np) -> Any:
        """A table's several columns come as a dict."""
        values = self.scaled(xp.asarray(numbers), xp)
        if len(self.names) > 1:
            return dict(zip(self.names, values.T if values.ndim > 1 else values.tolist()))
        return values.item() if self.names and not values.ndim else values

    def scaled(self, numbers: Float[Any, "*batch dimension"], xp: Any = np) -> Float[Any, "..."]:
        """In the space's own type, or for JAX in float32. The clip undoes what rounding may add."""
        middle, half, *ends = self._in_float64 if xp is np else self._in_float32
        if xp is not np:
            middle, half, *ends = (xp.broadcast_to(own, numbers.shape) for own in (middle, half, *ends))
        values = xp.minimum(xp.maximum(middle + half * numbers, ends[0]), ends[1])
        return values.astype(self.dtype if xp is np else "float32").reshape(numbers.shape[:-1] + self.shape)

    def values_of(self, actions: Any, count: int) -> Float[np.ndarray, "batch dimension"]:
        """From `count` actions, as `actions` gives them."""
        if self.names and (isinstance(actions, Mapping) or hasattr(actions, "columns") or self._is_a_row(actions)):
            columns = coded_rows([column_leaf(name, "number") for name in self.names], actions)
            actions = np.stack(list(columns.values()), axis=-1)
        try:
            return real_array(actions).reshape(count, len(self.low)).astype(float)
        except CAST_ERRORS:
            wanted = f"{count:,} actions, one for each observation," if count > 1 else "an action"
            raise FractileError(f"This takes {wanted} of the shape {self.shape}, and got {actions!r:.80}.") from None

    def is_outside(self, values: Float[np.ndarray, "batch dimension"], reach: float = 0) -> np.ndarray:
        """By more than rounding, and `reach` times the range."""
        middle, half, low, high = self._in_float64
        slack = (_ROUNDING + 2 * reach) * half + np.spacing(np.abs(middle).astype(np.float32))
        return ~((low - slack <= values) & (values <= high + slack))

    def numbers(self, actions: Any, count: int, reach: float = 0) -> Float[np.ndarray, "batch dimension"]:
        """An action that lies outside by less than `reach` times the range is clipped."""
        (_, _, low, high), values = self._in_float64, self.values_of(actions, count)
        if (outside := self.is_outside(values, reach)).any():
            row, place = np.argwhere(outside)[0]
            raise FractileError(
                f"{self.name_of(place)} is {values[row, place]:.7g}, outside its bounds of {low[place]:.7g} and "
                f"{high[place]:.7g}."
            )
        return np.clip(self.unscaled(values), -1, 1)

    def unscaled(self, values: Float[np.ndarray, "batch dimension"]) -> Float[np.ndarray, "batch dimension"]:
        middle, half, *_ = self._in_float64
        return ((values - middle) / np.where(half > 0, half, 1)).astype(np.float32)

    def legal(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        raise FractileError("An action mask flags discrete actions, and these are continuous. Leave the mask out.")

    def _is_a_row(self, actions: Any) -> bool:
        """A pandas Series may be that, or a column."""
        return hasattr(actions, "keys") and folded(self.names[0]) in map(folded, actions.keys())

    @cached_property
    def _in_float64(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.low), np.array(self.high)
        return (low + high) / 2, (high - low) / 2, low, high

    @cached_property
    def _in_float32(self) -> tuple[np.ndarray, ...]:
        """The bounds are rounded inwards."""
        middle, half, low, high = (own.astype(np.float32) for own in self._in_float64)
        inner_low = np.where(low < self._in_float64[2], np.nextafter(low, high), low)
        return middle, half, inner_low, np.where(high > self._in_float64[3], np.nextafter(high, low), high)
