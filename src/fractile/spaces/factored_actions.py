"""Action spaces that are too large to list: floats, whole numbers and choices, alone or in Tuples and Dicts.

Inside the library such an action has a number from -1 to 1 for each component. A whole number or a choice is the
equal part of that range which its number falls in.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int

from fractile.errors import FractileError, printable
from fractile.spaces.actions import ActionSpace, Mask, mask_flags, mask_keys, random_choice
from fractile.spaces.observations import KeyPath
from fractile.spaces.rows import coded_rows, column_leaf, folded
from fractile.spaces.values import CAST_ERRORS, real_array

MAX_COMPONENTS = 4_096
FLOAT, WHOLE, CHOICE = "float", "whole", "choice"
_MOST_CHOICES = 256  # A Discrete component with more values is taken for a whole number.
_MOST_CHOICES_IN_A_BOX = 3
_AS_GOOD_AS_INFINITE = 1e30  # Environments write the largest float where they mean no bound.
_MOST_WHOLE_VALUES = 2**22  # The limit of exact integers in float32, with a margin.
_ROUNDING = 1e-5  # How far a given action may lie outside, as a share of its bounds' size.
_ONE_HOT = 0.2  # The size of a one-hot input. It is small, so that a network first tries the values' order.

Vectors = Float[Any, "*batch component"]


@dataclass(frozen=True)
class FactoredActions(ActionSpace):
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    dtype: str
    names: tuple[str, ...] = field(default=(), compare=False)  # Of the components: a table's columns.
    kinds: tuple[str, ...] = ()  # Empty where all are floats.
    parts: Any = field(default=None, hash=False)  # For a Tuple or a Dict: a list or a dict of its own spaces.

    is_enumerated: ClassVar[bool] = False
    unknown: ClassVar[int] = -2
    number_type: ClassVar[str] = "float32"

    def __post_init__(self) -> None:
        if not 0 < len(self.low) == len(self.high) == math.prod(self.shape) <= MAX_COMPONENTS:
            raise FractileError(f"An action has the shape {self.shape}, and must have 1 to {MAX_COMPONENTS:,} numbers.")
        for place, (low, high, is_whole) in enumerate(zip(self.low, self.high, self.is_whole)):
            if not -_AS_GOOD_AS_INFINITE < low <= high < _AS_GOOD_AS_INFINITE:
                raise FractileError(
                    f"{self.name_of(place)} runs from {low:g} to {high:g}, and every dimension of an action needs "
                    "finite bounds. Give the action space the range that is really of use. If the environment is in "
                    "Gymnasium's ClipAction, drop that wrapper: it removes the bounds, and no action leaves them."
                )
            if is_whole and max(-low, high) > _MOST_WHOLE_VALUES:
                raise FractileError(
                    f"{self.name_of(place)} runs from {low:g} to {high:g}, and a whole number must stay within "
                    f"{_MOST_WHOLE_VALUES:,} of 0. Give it the range that is really of use, or make it a float."
                )

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "FactoredActions":
        if isinstance(space, spaces.Dict) and len(space):
            return cls._joined({key: cls.of(space[key]) for key in sorted(space.spaces, key=str)})
        if isinstance(space, spaces.Tuple) and len(space):
            return cls._joined(list(map(cls.of, space)))
        low, high = (np.asarray(end, float).ravel() for end in bounds_of(space))
        most = _MOST_CHOICES_IN_A_BOX if isinstance(space, spaces.Box) else _MOST_CHOICES
        kinds = () if is_of_floats(space) else tuple(np.where(high - low < most, CHOICE, WHOLE).tolist())
        return cls(tuple(map(int, space.shape or ())), (*low.tolist(),), (*high.tolist(),), str(space.dtype), (), kinds)

    @classmethod
    def _joined(cls, parts: Any) -> "FactoredActions":
        own = list(parts.values() if isinstance(parts, dict) else parts)
        low, high = (sum((getattr(part, end) for part in own), ()) for end in ("low", "high"))
        kinds = sum((part.kinds or (FLOAT,) * part.width for part in own), ())
        return cls((len(low),), low, high, "float64", (), kinds, parts)

    @property
    def number_shape(self) -> tuple[int]:
        return (len(self.low),)

    @property
    def count(self) -> int:
        """1, since a critic takes the action as an input."""
        return 1

    @property
    def mask_size(self) -> int:
        return int(self.choice_sizes.sum())

    @property
    def encoded_size(self) -> int:
        return self.width + self.mask_size

    @property
    def random_size(self) -> int:
        return self.encoded_size

    @property
    def is_of_a_table(self) -> bool:
        return bool(self.names)

    @property
    def text(self) -> str:
        if self.parts is not None:
            return "; ".join(f"{_name(path)} with {leaf.text}" for path, leaf, _ in self.leaves())
        ranges = [f"{low:.7g} to {high:.7g}" for low, high in zip(self.low, self.high)]
        whole = ", in whole numbers" * bool(self.kinds)
        return f"shape {self.shape}, from {', '.join(ranges if len(set(ranges)) > 1 else ranges[:1])}{whole}"

    @cached_property
    def is_whole(self) -> Bool[np.ndarray, " component"]:
        return np.array(self.kinds or [FLOAT] * len(self.low)) != FLOAT

    @cached_property
    def choices(self) -> Int[np.ndarray, " choice"]:
        return np.flatnonzero([kind == CHOICE for kind in self.kinds])

    @cached_property
    def ordered(self) -> Int[np.ndarray, " ordered"]:
        """The indices of the float and integer components."""
        return np.setdiff1d(np.arange(self.width), self.choices)

    @cached_property
    def choice_sizes(self) -> Int[np.ndarray, " choice"]:
        return (np.subtract(self.high, self.low)[self.choices] + 1).astype(np.int32)

    @cached_property
    def choice_numbers(self) -> Float[np.ndarray, " flag"]:
        """The number from -1 to 1 of each value of each categorical component."""
        values, sizes = self._values_and_sizes
        return (2 * values + 1) / sizes - 1

    def leaves(self, path: KeyPath = (), start: int = 0) -> Iterator[tuple[KeyPath, "FactoredActions", slice]]:
        """Each array of the user's action, with its path and its components."""
        if self.parts is None:
            yield path, self, slice(start, start + self.width)
        for key, part in _keyed_parts(self.parts or []):
            yield from part.leaves((*path, key), start)
            start += part.width

    def name_of(self, component: int) -> str:
        path, leaf, own = next(found for found in self.leaves() if component < found[2].stop)
        place = ", ".join(map(str, np.unravel_index(component - own.start, leaf.shape)))
        return self.names[component] if self.names else _name(path) + f"[{place}]" * bool(place)

    def label(self, number: Vectors) -> str:
        texts = [f"{value:.{7 if whole else 4}g}" for value, whole in zip(self.values(number), self.is_whole)]
        if isinstance(self.parts, dict):
            return "; ".join(f"{'.'.join(map(str, path))} = {', '.join(texts[own])}" for path, _, own in self.leaves())
        return ", ".join(texts)

    def places(self, numbers: Vectors) -> Any:
        return np.zeros(numbers.shape[:-1], np.int32)

    def action(self, number: Any) -> Any:
        return self.actions(np.asarray(number))

    def actions(self, numbers: Vectors, xp: Any = np) -> Any:
        """A table's several columns come as a dict."""
        numbers = xp.asarray(numbers)
        if self.parts is not None:
            ends = np.cumsum([0, *(part.width for _, part in _keyed_parts(self.parts))]).tolist()
            own = [
                part.actions(numbers[..., a:b], xp) for (_, part), a, b in zip(_keyed_parts(self.parts), ends, ends[1:])
            ]
            return dict(zip(self.parts, own)) if isinstance(self.parts, dict) else tuple(own)
        dtype = self.dtype if xp is np else "int32" if self.kinds else "float32"
        values = self.values(numbers, xp).astype(dtype).reshape(numbers.shape[:-1] + self.shape)
        if len(self.names) > 1:
            return dict(zip(self.names, values.T if values.ndim > 1 else values.tolist()))
        return values.item() if xp is np and not values.ndim and (self.names or self.kinds) else values

    def values(self, numbers: Vectors, xp: Any = np) -> Vectors:
        """The components in the user's units. The clip undoes rounding errors."""
        middle, half, *ends = self._in_float64 if xp is np else self._in_float32
        if xp is not np:
            middle, half, *ends = (xp.broadcast_to(own, numbers.shape) for own in (middle, half, *ends))
        values = middle + half * numbers
        if self.is_whole.any():
            values = xp.where(xp.broadcast_to(self.is_whole, numbers.shape), xp.floor(values + 0.5), values)
        return xp.minimum(xp.maximum(values, ends[0]), ends[1])

    def values_of(self, actions: Any, count: int) -> Float[np.ndarray, "batch component"]:
        """From `count` actions, as `actions` gives them."""
        if self.names and (isinstance(actions, Mapping) or hasattr(actions, "columns") or self._is_a_row(actions)):
            columns = coded_rows([column_leaf(name, "number") for name in self.names], actions)
            actions = np.stack(list(columns.values()), axis=-1)
        try:
            if self.parts is None:
                return real_array(actions).reshape(count, len(self.low)).astype(float)
            if isinstance(actions, list) and actions and isinstance(actions[0], Mapping | tuple):
                return np.concatenate([self.values_of(own, 1) for own in actions]).reshape(count, self.width)
            return np.hstack([part.values_of(actions[key], count) for key, part in _keyed_parts(self.parts)])
        except (*CAST_ERRORS, KeyError, IndexError):
            wanted = f"{count:,} actions, one for each observation," if count > 1 else "an action"
            form = f"the shape {self.shape}" if self.parts is None else self.text
            raise FractileError(f"This takes {wanted} of {form}, and got {actions!r:.80}.") from None

    def is_outside(self, values: Float[np.ndarray, "batch component"], reach: float = 0) -> np.ndarray:
        """Whether each value is out of bounds by more than rounding, plus for a float `reach` times its range."""
        middle, half, low, high = self._in_float64
        slack = ((_ROUNDING + 2 * reach) * half + np.spacing(np.abs(middle).astype(np.float32))) * ~self.is_whole
        return ~((low - slack <= values) & (values <= high + slack)) | (self.is_whole & (values % 1 > 0))

    def numbers(self, actions: Any, count: int) -> Float[np.ndarray, "batch component"]:
        return self.clipped(self.values_of(actions, count))

    def clipped(self, values: Float[np.ndarray, "batch component"], reach: float = 0) -> Vectors:
        """A float that lies outside by less than `reach` times the range is clipped."""
        if (outside := self.is_outside(values, reach)).any():
            row, place = np.argwhere(outside)[0]
            bounds = "whole numbers from {:.7g} to {:.7g}" if self.is_whole[place] else "bounds of {:.7g} and {:.7g}"
            bounds = bounds.format(self.low[place], self.high[place])
            raise FractileError(f"{self.name_of(place)} is {values[row, place]:.7g}, outside its {bounds}.")
        return np.clip(self.unscaled(values), -1, 1)

    def unscaled(self, values: Float[np.ndarray, "batch component"]) -> Vectors:
        middle, half, *_ = self._in_float64
        return ((values - middle) / np.where(half > 0, half, 1)).astype(np.float32)

    def legal(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Bool[Any, "*batch flag"]:
        """A flag for each value of each choice: in one array, or nested as the action is, with None for the rest."""
        if not self.mask_size:
            raise FractileError("An action mask flags discrete actions, and these are continuous. Leave the mask out.")
        if isinstance(mask, list) and batch == (len(mask),):
            return xp.stack([self.legal(own, (), xp) for own in mask])
        flags = [mask_flags(own, xp) for own in _arrays(mask, self.parts)]
        if sum(own.size for own in flags) != math.prod(batch) * self.mask_size:
            wanted = ", ".join(f"{size} for {self.name_of(own)}" for own, size in zip(self.choices, self.choice_sizes))
            raise FractileError(
                "The action mask must have a flag for each value of each categorical component, and for no other: "
                f"{wanted:.200}. It is {printable(repr(mask), 200)}."
            )
        return xp.concatenate([own.reshape(*batch, own.size // math.prod(batch)) for own in flags], axis=-1)

    def by_choice(self, values: Any, fill: Any, xp: Any = np) -> Any:
        """From the axis of a mask's flags to the axes (choice, value). Shorter choices are filled up."""
        sizes, values_axis = self.choice_sizes, np.arange(self.choice_sizes.max())
        if not np.ptp(sizes):
            return values.reshape(*values.shape[:-1], len(sizes), len(values_axis))
        picked = values[..., (np.cumsum(sizes) - sizes)[:, None] + np.minimum(values_axis, sizes[:, None] - 1)]
        return xp.where(xp.broadcast_to(values_axis < sizes[:, None], picked.shape), picked, fill)

    def flags_of(self, values: Any) -> Any:
        """The inverse of `by_choice`."""
        flat, sizes = values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1]), self.choice_sizes
        return flat[..., np.flatnonzero(np.arange(sizes.max()) < sizes[:, None])] if np.ptp(sizes) else flat

    def assembled(self, ordered: Any, indices: Any, xp: Any = np) -> Vectors:
        """From the numbers of the ordered components, and the index of each choice's value. Either may be None."""
        if indices is None:
            return ordered
        centres = (2 * indices + 1).astype("float32") / xp.broadcast_to(self.choice_sizes, indices.shape) - 1
        if ordered is None:
            return centres.astype("float32")
        joined = xp.concatenate([ordered, centres], axis=-1).astype("float32")
        return joined[..., np.argsort(np.append(self.ordered, self.choices))]

    def ordered_of(self, numbers: Vectors) -> Float[Any, "*batch ordered"]:
        return numbers[..., self.ordered] if self.mask_size else numbers

    def one_hot(self, numbers: Vectors, xp: Any = np) -> Bool[Any, "*batch flag"]:
        """The categorical components, one-hot."""
        sizes = self.choice_sizes
        own = numbers[..., np.repeat(self.choices, sizes)]
        values, sizes = (xp.broadcast_to(array, own.shape) for array in self._values_and_sizes)
        return xp.minimum(xp.floor((own + 1) / 2 * sizes), sizes - 1) == values

    def indices(self, numbers: Vectors, xp: Any = np) -> Int[Any, "*batch choice"] | None:
        """The index of each categorical component's value, or None if there are none."""
        return xp.argmax(self.by_choice(self.one_hot(numbers, xp), False, xp), axis=-1) if self.mask_size else None

    def encoded(self, numbers: Vectors, xp: Any = np) -> Float[Any, "*batch input"]:
        """A categorical component is both one-hot and a number, since its values often have an order."""
        if not self.mask_size:
            return numbers
        return xp.concatenate([numbers, _ONE_HOT * self.one_hot(numbers, xp).astype(numbers.dtype)], axis=-1)

    def random(self, uniforms: Float[Any, "batch uniform"], mask: Mask, xp: Any = np) -> Vectors:
        numbers, indices = 2 * uniforms[:, : self.width] - 1, None
        if self.mask_size:
            own = self.by_choice(uniforms[:, self.width :], -2, xp)
            indices = random_choice(own, None if mask is None else self.by_choice(mask, False, xp), xp)
        return self.assembled(self.ordered_of(numbers), indices, xp).astype("float32")

    def perturbed(self, numbers: Vectors, mask: Mask, generator: np.random.Generator) -> Vectors:
        """Interpolates towards a random action. A categorical component switches with that probability."""
        share = np.minimum(1, 1.5 * generator.random((len(numbers), 1))).repeat(self.width, axis=1)
        random = self.random(generator.random((len(numbers), self.random_size)), mask)
        share[:, self.choices] = generator.random((len(numbers), len(self.choices))) < share[:, self.choices]
        return (numbers + share * (random - numbers)).astype(numbers.dtype)

    def validated(self, numbers: Any, mask: Mask, batch: int, xp: Any = np) -> Vectors:
        if numbers.shape != (shape := (batch, self.width)):
            raise FractileError(f"must return numbers from -1 to 1 of shape {shape}, and it gave {numbers.shape}.")
        numbers = xp.clip(numbers.astype("float32"), -1, 1)
        is_legal = ~xp.isnan(numbers)
        if mask is not None:  # An episode's last observation may allow nothing.
            is_illegal = xp.any(self.one_hot(numbers, xp) & ~mask, axis=1, keepdims=True)
            is_legal &= ~is_illegal | ~mask.any(axis=1, keepdims=True)
        numbers = self.assembled(self.ordered_of(numbers), self.indices(numbers, xp), xp)
        return xp.where(is_legal, numbers, self.unknown)

    def distance(self, ours: Vectors, theirs: Vectors, xp: Any = np) -> Float[Any, " batch"]:
        gaps, is_choice = xp.abs(ours - theirs) / 2, np.isin(np.arange(self.width), self.choices)[None]
        return xp.where(is_choice, gaps > 1e-6, gaps).mean(axis=1)

    def _is_a_row(self, actions: Any) -> bool:
        """Whether it is one row of a table. A pandas Series may be a row or a column."""
        return hasattr(actions, "keys") and folded(self.names[0]) in map(folded, actions.keys())

    @cached_property
    def _values_and_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each flag of a mask: the index of its value, and the size of its choice."""
        sizes = self.choice_sizes
        return np.concatenate(list(map(np.arange, sizes))).astype("float32"), np.repeat(sizes, sizes).astype("float32")

    @cached_property
    def _in_float64(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.low), np.array(self.high)
        return (low + high) / 2, (high - low + self.is_whole) / 2, low, high

    @cached_property
    def _in_float32(self) -> tuple[np.ndarray, ...]:
        """The bounds are rounded inwards."""
        middle, half, low, high = (own.astype(np.float32) for own in self._in_float64)
        inner_low = np.where(low < self._in_float64[2], np.nextafter(low, high), low)
        return middle, half, inner_low, np.where(high > self._in_float64[3], np.nextafter(high, low), high)


def is_of_floats(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def bounds_of(space: spaces.Space[Any]) -> tuple[Any, Any]:
    """The lowest and the highest value of each component."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return space.start, space.start + sizes.astype(int) - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    raise FractileError(
        "fractile's actions are Box, Discrete, MultiDiscrete or MultiBinary, alone or in Tuples and Dicts. This "
        f"environment has {space} among its actions. Offer one of those, with a gymnasium.ActionWrapper."
    )


def _keyed_parts(parts: Any) -> list[tuple[Any, FactoredActions]]:
    return list(parts.items() if isinstance(parts, dict) else enumerate(parts))


def _name(path: KeyPath) -> str:
    return "action" + "".join(f"[{key!r}]" for key in path)


def _arrays(mask: Any, parts: Any) -> Iterator[Any]:
    if isinstance(mask, Mapping):
        keyed = _keyed_parts(parts) if isinstance(parts, dict) else [(key, None) for key in mask_keys(dict(mask))]
        for key, part in keyed:
            yield from _arrays(mask.get(key), part and part.parts)
    elif isinstance(mask, tuple) or (isinstance(mask, list) and not all(map(np.isscalar, mask))):
        for place, own in enumerate(mask):
            yield from _arrays(own, parts[place].parts if isinstance(parts, list) and len(parts) == len(mask) else None)
    elif mask is not None:
        yield mask
