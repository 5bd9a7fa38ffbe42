"""Raw observations as the floats that a torso reads."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from fractile.kernels.control import materialize
from fractile.networks.scales import Background, Moments, Scale
from fractile.spaces.observations import Leaf, ObservationSpec
from fractile.timestep import Leaves

VECTOR = "vector"
_NUMBER, _FLAG, _CODE, _MISSING = range(4)
Encoded = dict[str, Float[Array, "batch *shape"]]


def channel_axis(leaf: Leaf, channels_first: bool | None) -> int | None:
    """An image's channel axis, 0 or 2. A 2-D image gains one. None for a leaf that is read as a vector."""
    shape = leaf.shape
    if leaf.kind == "category" or len(shape) not in (2, 3):
        return None
    if len(shape) == 2:
        return 2 if min(shape) >= 32 else None
    if channels_first is None:  # Take the two equal sides as height and width, or else the shorter end as channels.
        channels_first = shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2])
    return (0 if channels_first else 2) if min(shape[1:] if channels_first else shape[:2]) >= 5 else None


@dataclass(frozen=True)
class Encoder:
    """Gives one (batch, height, width, channel) array for each image, and one vector that joins the other leaves.

    Stacked frames become further channels, or further entries of the vector.
    """

    spec: ObservationSpec
    frames: int = 1
    channels_first: bool | None = None  # None: as the shape suggests.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the torso's inputs for one observation."""
        stacks = tuple(jax.ShapeDtypeStruct((1, self.frames, *leaf.shape), leaf.dtype) for leaf in self.spec.leaves)
        inputs = jax.eval_shape(lambda stacks: self(stacks, (None,) * len(stacks)), stacks)
        return {name: array.shape[1:] for name, array in inputs.items()}

    @property
    def is_one_hot(self) -> bool:
        """Whether the torso's whole input is the code of one category."""
        first, *others = self.spec.leaves
        return first.kind == "category" and len(first.sizes) == self.frames == 1 and not others

    def empty_moments(self, robust: bool, backgrounds: bool) -> tuple[Scale, ...]:
        """Initial running statistics. Images never use `robust` ones, since pixels have a fixed range."""

        def of(leaf: Leaf) -> Scale:
            arranged = self._arranged(leaf, np.zeros((1, 1, *leaf.shape), leaf.dtype))
            if backgrounds and arranged.ndim == 5:
                return Background.empty(arranged.shape[2:])
            return Moments.empty(arranged.shape[-1], robust=robust and arranged.ndim == 3)

        if columns := self.spec.leaves[0].columns:
            has_numbers = any(column.kind == "number" for column in columns)
            return (Moments.empty(len(columns), with_gaps=True, robust=robust) if has_numbers else None,)
        return tuple(of(leaf) if leaf.kind == "number" else None for leaf in self.spec.leaves)

    def observed(self, moments: tuple[Scale, ...], stacks: Leaves) -> tuple[Scale, ...]:
        return tuple(
            None if scale is None else scale.observed(self._arranged(leaf, stack[:, -1:]).astype(np.float32))
            for leaf, stack, scale in zip(self.spec.leaves, stacks, moments)
        )

    def __call__(self, stacks: Leaves, moments: tuple[Scale, ...]) -> Encoded:
        if columns := self.spec.leaves[0].columns:
            return {VECTOR: _row_inputs(columns, materialize(stacks[0]), moments[0])}
        inputs: Encoded = {}
        vectors = []
        for leaf, stack, scale in zip(self.spec.leaves, stacks, moments):
            values = self._arranged(leaf, materialize(stack))
            is_image = values.ndim == 5
            values = (jnp.moveaxis(values, 1, 3) if is_image else values).astype(np.float32)
            if scale is not None:
                values = scale.standardized(values)
            elif leaf.kind == "number" and leaf.dtype == "uint8" and is_image:
                values = values * (1 / 255)
            if is_image:
                inputs[f"image{len(inputs)}"] = values.reshape(-1, *values.shape[1:3], math.prod(values.shape[3:]))
            else:
                vectors.append(values.reshape(-1, values.shape[1] * values.shape[2]))
        return inputs | ({VECTOR: jnp.concatenate(vectors, axis=1)} if vectors else {})

    def _arranged(self, leaf: Leaf, stack: Shaped[Array | np.ndarray, "batch frame *shape"]) -> Any:
        """(batch, frame, height, width, channel) for an image, and otherwise (batch, frame, input)."""
        if (axis := channel_axis(leaf, self.channels_first)) is not None:
            return stack[..., None] if stack.ndim == 4 else stack if axis else stack.transpose(0, 1, 3, 4, 2)
        flat = stack.reshape(-1, stack.shape[1], int(np.prod(leaf.shape)))
        if leaf.kind != "category":
            return flat
        # One-hot codes: each input asks whether its component has its value.
        value = np.concatenate([start + np.arange(size) for start, size in zip(leaf.starts, leaf.sizes)])
        component = flat if len(leaf.sizes) == 1 else flat[:, :, np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)]
        return component == value.astype(np.int32)[None, None, :]


def _row_inputs(
    columns: tuple[Leaf, ...], rows: Float[Array, "batch frame column"], scale: Scale
) -> Float[Array, "batch input"]:
    """Column by column: a number, a flag or a one-hot code. A missing value is 0, with a flag that says so."""
    frames, width = rows.shape[1:]
    kinds, sources, codes = np.array(
        [
            (kind, frame * width + place, code)
            for place, column in enumerate(columns)
            for frame in range(frames)
            for code, kind in enumerate(_kinds_of_input(column))
        ]
    ).T
    given = rows.reshape(-1, frames * width)[:, sources]
    scaled = given if scale is None else scale.standardized(rows).reshape(-1, frames * width)[:, sources]
    missing, kinds = given != given, kinds[None, :]
    flags = jnp.where(kinds == _CODE, given == codes[None, :].astype(np.float32), missing)
    return jnp.where(kinds >= _CODE, flags, jnp.where(missing, 0, jnp.where(kinds == _NUMBER, scaled, given)))


def _kinds_of_input(column: Leaf) -> list[int]:
    if column.kind == "category":
        return [_CODE] * len(column.labels)
    return [_NUMBER if column.kind == "number" else _FLAG] + [_MISSING] * column.optional
