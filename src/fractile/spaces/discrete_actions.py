"""Discrete action spaces that are small enough to list. Inside the library an action is its index."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int

from fractile.errors import FractileError
from fractile.spaces.actions import ActionSpace, Mask, mask_flags, mask_keys, random_choice
from fractile.spaces.factored_actions import bounds_of
from fractile.spaces.observations import values_text
from fractile.spaces.rows import label_of
from fractile.spaces.values import CAST_ERRORS, is_exact, real_array
from fractile.timestep import UNKNOWN_ACTION


@dataclass(frozen=True)
class DiscreteActions(ActionSpace):
    """Maps the network's action numbers to the space's own actions. The last component varies fastest."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str
    parts: Any = field(default=None, hash=False)  # For a Tuple or a Dict: a list or a dict of its own specs.
    names: tuple[str, ...] = field(default=(), compare=False)  # Those that the environment offers.
    values: tuple[Any, ...] = ()  # A table's own actions: text, numbers, or false and true.

    unknown: ClassVar[int] = UNKNOWN_ACTION
    is_enumerated: ClassVar[bool] = True
    number_type: ClassVar[str] = "int32"

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "DiscreteActions":
        if isinstance(space, spaces.Tuple | spaces.Dict) and len(space):
            own = [cls.of(child) for child in (space.values() if isinstance(space, spaces.Dict) else space)]
            counts, firsts = sum((part.sizes for part in own), ()), sum((part.starts for part in own), ())
            parts = dict(zip(space, own)) if isinstance(space, spaces.Dict) else own
            return cls((len(counts),), counts, firsts, "int64", parts)
        starts, highest = (np.asarray(end, np.int64) for end in bounds_of(space))
        sizes = np.asarray(highest - starts + 1)
        return cls(sizes.shape, tuple(sizes.ravel().tolist()), tuple(starts.ravel().tolist()), str(space.dtype))

    @classmethod
    def named(cls, values: tuple[Any, ...]) -> "DiscreteActions":
        return cls((), (len(values),), (0,), "int64", names=tuple(map(label_of, values)), values=values)

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def number_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def mask_size(self) -> int:
        return self.count

    @property
    def encoded_size(self) -> int:
        return self.count

    @property
    def random_size(self) -> int:
        return self.count

    @property
    def is_of_a_table(self) -> bool:
        return bool(self.values)

    @property
    def text(self) -> str:
        return values_text(self.sizes, self.starts)

    @cached_property
    def table(self) -> Int[np.ndarray, "action *shape"]:
        """The environment's action for each index. A table's are indices too, unless they are integers."""
        if self._has_whole_values:
            return np.array(self.values)
        components = np.stack(np.unravel_index(np.arange(self.count), self.sizes), axis=-1) + self.starts
        return components.reshape(self.count, *self.shape).astype(self.dtype)

    @property
    def _has_whole_values(self) -> bool:
        return {type(value) for value in self.values} == {int}

    def places(self, numbers: Any) -> Any:
        return numbers

    def action(self, number: int) -> Any:
        if self.values:
            return self.values[number]
        if self.parts is not None:
            return self._nested(self.table[number].copy())
        return self.table[number].copy() if self.shape else self.starts[0] + int(number)

    def actions(self, numbers: Any, xp: Any = np) -> Any:
        return np.array(self.values)[numbers] if self.values else self._nested(xp.asarray(self.table)[numbers])

    def numbers(self, actions: Any, count: int) -> Int[np.ndarray, " batch"]:
        """From `count` actions, as `actions` gives them or as rows of their components."""
        try:
            given = self._components(actions, count)
            components = given.astype(np.int64)
            if not is_exact(components, given):
                raise FractileError(f"An action is {given[components != given][0]}, which is not a whole number.")
            if self._has_whole_values:
                return np.array([self.values.index(value) for value in components.ravel().tolist()])
            return np.asarray(np.ravel_multi_index(tuple((components - self.starts).T), self.sizes))
        except (*CAST_ERRORS, KeyError, IndexError):
            raise FractileError(f"An action is outside the action space, which has {self.text}.") from None

    def legal(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Bool[Any, "*batch action"]:
        """One flag per action, from a flag per action or, for several components, a flag per value of each."""
        several = len(self.sizes) > 1
        if several and isinstance(mask, list) and batch == (len(mask),):
            return xp.stack([self.legal(own, (), xp) for own in mask])
        if several and (parts := self._mask_parts(mask, batch, xp)):
            if [part.shape for part in parts] != [(*batch, size) for size in self.sizes]:
                raise FractileError(f"The action mask must have one part per component, of sizes {self.sizes}.")
            return self._combined(xp.concatenate(parts, axis=-1), xp)
        mask = mask_flags(mask, xp)
        if several and mask.shape == (*batch, sum(self.sizes)):
            if sum(self.sizes) == self.count:
                raise FractileError(
                    f"An action mask of {self.count} flags is ambiguous here: it could flag each action, or each value "
                    f"of each component. Give an array of shape {self.sizes}, or a tuple with one mask per component."
                )
            return self._combined(mask, xp)
        if mask.shape not in ((*batch, self.count), (*batch, *self.sizes)):
            raise FractileError(
                f"The action mask has shape {mask.shape}, and must have shape {(*batch, self.count)}: "
                "one flag per action, true where it is legal."
            )
        return mask.reshape(*batch, self.count)

    def encoded(self, numbers: Any, xp: Any = np) -> Float[Any, "*batch action"]:
        return (numbers[..., None] == np.arange(self.count).reshape(*[1] * numbers.ndim, -1)).astype("float32")

    def random(self, uniforms: Float[Any, "batch action"], mask: Mask, xp: Any = np) -> Int[Any, " batch"]:
        return random_choice(uniforms, mask, xp)

    def perturbed(self, numbers: Any, mask: Mask, generator: np.random.Generator) -> Int[np.ndarray, " batch"]:
        draws = np.where(True if mask is None else mask, generator.random((len(numbers), self.count)), -2)
        draws[np.arange(len(numbers)), numbers] = -1
        return draws.argmax(axis=1).astype(numbers.dtype)

    def validated(self, numbers: Any, mask: Mask, batch: int, xp: Any = np) -> Int[Any, " batch"]:
        if numbers.shape != (batch,) or numbers.dtype.kind not in "iu":
            raise FractileError(
                f"must return an action's number for each environment, as integers of shape ({batch},), and it gave "
                f"{numbers.dtype} of shape {numbers.shape}."
            )
        is_legal = (numbers >= 0) & (numbers < self.count)
        if mask is not None:  # An episode's last observation may allow nothing.
            is_legal &= mask[xp.arange(batch), numbers] | ~mask.any(axis=1)
        return xp.where(is_legal, numbers.astype("int32"), self.unknown)

    def distance(self, ours: Any, theirs: Any, xp: Any = np) -> Float[Any, " batch"]:
        return (ours != theirs).astype("float32")

    def _mask_parts(self, mask: Any, batch: tuple[int, ...], xp: Any) -> list[Any]:
        """A mask for each component, where it is given so."""
        if isinstance(mask, dict) and len(mask) == len(self.sizes):
            keys = self.parts if isinstance(self.parts, dict) else mask_keys(mask)
            mask = tuple(mask.get(key, ()) for key in keys)
        if not isinstance(mask, tuple | list) or not mask or np.ndim(mask[0]) != len(batch) + 1:
            return []
        parts = [mask_flags(part, xp) for part in mask]
        is_table = [part.shape for part in parts] == [self.sizes[1:]] * self.sizes[0]
        if isinstance(mask, tuple) or batch or len(self.sizes) > 2 or not is_table:
            return parts
        if self.sizes != (2, 2):  # The rows of a table, with a flag for each action.
            return []
        if all(isinstance(part, list) for part in mask) and (xp is not np or (np.outer(*parts) != parts).any()):
            raise FractileError(
                f"The action mask {mask} is ambiguous: it could flag each pair of values, or each value of each "
                "component. Give a NumPy array for the first, or a tuple for the second."
            )
        return parts

    def _nested(self, components: Any) -> Any:
        """From the components of actions on the last axis to the space's own containers."""
        if self.parts is None:
            return components
        nested, start = [], 0
        for part in self.parts.values() if isinstance(self.parts, dict) else self.parts:
            own = components[..., start : (start := start + len(part.sizes))]
            dtype = part.dtype if isinstance(own, np.ndarray) else own.dtype
            nested.append(part._nested(own.reshape(own.shape[:-1] + part.shape).astype(dtype)[()]))
        return dict(zip(self.parts, nested)) if isinstance(self.parts, dict) else tuple(nested)

    def _components(self, actions: Any, count: int) -> np.ndarray:
        if self.parts is None or isinstance(actions, np.ndarray):
            return real_array(actions).reshape(count, len(self.sizes))
        keyed = self.parts.items() if isinstance(self.parts, dict) else enumerate(self.parts)
        return np.concatenate([part._components(actions[key], count) for key, part in keyed], axis=1)

    def _combined(self, flags: Bool[Any, "*batch value"], xp: Any) -> Bool[Any, "*batch action"]:
        positions = self.table.reshape(self.count, -1) - self.starts + np.cumsum((0, *self.sizes[:-1]))
        return xp.all(flags[..., positions], axis=-1)
