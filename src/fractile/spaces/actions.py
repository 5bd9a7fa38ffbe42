"""The contract of an action space. Inside the library an action is an index, or a vector with one entry a component."""

import abc
import contextlib
import math
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.errors import FractileError
from fractile.spaces.values import CAST_ERRORS
from fractile.timestep import Action

Mask = Bool[Any, "*batch flag"] | None


class ActionSpace(abc.ABC):
    """Converts between the user's actions and the library's. `xp` is NumPy or JAX's NumPy."""

    shape: tuple[int, ...]
    dtype: str
    names: tuple[str, ...]

    is_enumerated: ClassVar[bool]  # Whether a network can score all of its actions at once.
    unknown: ClassVar[int]  # The value that stands for no action. It is below every real one.
    number_type: ClassVar[str]

    @property
    @abc.abstractmethod
    def number_shape(self) -> tuple[int, ...]:
        """The shape of one action inside the library."""

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """The length of the action axis of a network's outputs."""

    @property
    @abc.abstractmethod
    def mask_size(self) -> int: ...

    @property
    @abc.abstractmethod
    def encoded_size(self) -> int: ...

    @property
    @abc.abstractmethod
    def random_size(self) -> int:
        """How many uniform numbers one random action needs."""

    @property
    @abc.abstractmethod
    def is_of_a_table(self) -> bool: ...

    @property
    @abc.abstractmethod
    def text(self) -> str: ...

    @abc.abstractmethod
    def action(self, number: Action) -> Any:
        """One action in the user's form."""

    @abc.abstractmethod
    def actions(self, numbers: Action, xp: Any = np) -> Any:
        """A batch of actions in the user's form, as a vector environment takes it."""

    @abc.abstractmethod
    def numbers(self, actions: Any, count: int) -> Action:
        """The inverse of `actions`."""

    @abc.abstractmethod
    def legal(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Bool[Any, "*batch flag"]:
        """A user's mask, as `mask_size` flags."""

    @abc.abstractmethod
    def encoded(self, numbers: Action, xp: Any = np) -> Float[Any, "*batch input"]:
        """The actions as a network's input, with categorical components one-hot."""

    @abc.abstractmethod
    def random(self, uniforms: Float[Any, "batch uniform"], mask: Mask, xp: Any = np) -> Action:
        """Uniform over the legal actions."""

    @abc.abstractmethod
    def perturbed(self, numbers: Action, mask: Mask, generator: np.random.Generator) -> Action:
        """Different legal actions, where there are any."""

    @abc.abstractmethod
    def validated(self, numbers: Any, mask: Mask, batch: int, xp: Any = np) -> Action:
        """Actions from a user's part, with `unknown` for one that is illegal. It raises if their form is wrong."""

    @abc.abstractmethod
    def distance(self, ours: Action, theirs: Action, xp: Any = np) -> Float[Any, " batch"]:
        """A distance between actions, from 0 if they are equal to 1."""

    @abc.abstractmethod
    def places(self, numbers: Action) -> Int[Any, "*batch"]:
        """The index of each of these actions on the action axis."""

    def allows(self, number: Action, mask: Mask) -> bool:
        """Whether a mask allows one action."""
        return mask is None or bool(np.all(self.validated(np.array([number]), mask[None], 1) > self.unknown))

    def known(self, numbers: Action, xp: Any = np) -> Action:
        """The same actions, with a real one in place of `unknown`."""
        return xp.maximum(numbers, self.unknown + 1)

    def axis_mask(self, mask: Mask) -> Mask:
        """The mask for the action axis, where that lists all actions."""
        return mask if self.is_enumerated else None

    @property
    def width(self) -> int:
        return math.prod(self.number_shape)


def random_choice(uniforms: Float[Any, "*batch value"], mask: Mask, xp: Any = np) -> Int[Any, "*batch"]:
    """An empty mask, as terminal states may have, counts as a full one."""
    return xp.argmax(uniforms if mask is None else xp.where(mask, uniforms, uniforms - 1), axis=-1)


def mask_flags(mask: Any, xp: Any) -> Bool[Any, "*shape"]:
    """Other numbers are refused, since a list of legal actions or a mask of 0 and -inf would be misread."""
    with contextlib.suppress(*CAST_ERRORS):
        values = xp.asarray(mask.tolist() if hasattr(mask, "requires_grad") else mask)
        flags = values != 0
        if xp is not np or values.dtype.kind == "b" or (flags == values).all():
            return flags
    raise FractileError(f"An action mask holds true or 1 where an action is legal, and else false or 0, not {mask!r}.")


def mask_keys(mask: dict[Any, Any]) -> list[Any]:
    """In the order of a tuple's parts, which Minari stores as _index_0, _index_1 and so on."""
    return sorted(mask, key=lambda key: (len(str(key)), str(key)))
