"""A tree's small arrays as one vector for each dtype. A compiled call costs microseconds for each array."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_LARGEST = 4_096  # A larger array takes longer to copy than to pass.


class Packed(NamedTuple):
    small: dict[str, Any]  # By dtype.
    large: list[Any]


@dataclass(frozen=True)
class Packing:
    """`xp` is NumPy on the host, and JAX's NumPy in compiled code."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct | None, ...]  # None for one that stays as it is.

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        arrays, structure = jax.tree.flatten(tree)
        return cls(
            structure, tuple(jax.ShapeDtypeStruct(own.shape, own.dtype) if _is_small(own) else None for own in arrays)
        )

    def packed(self, tree: Any, xp: Any = jnp) -> Packed:
        small, large = dict[str, list[Any]](), []
        for like, array in zip(self.leaves, self.structure.flatten_up_to(tree)):
            if like is None:
                large.append(array)
            else:
                small.setdefault(like.dtype.name, []).append(xp.asarray(array).ravel())
        return Packed({dtype: xp.concatenate(parts) for dtype, parts in small.items()}, large)

    def unpacked(self, packed: Packed, xp: Any = jnp) -> Any:
        """On the host, the small arrays are views of the vectors."""
        arrays, large, ends = [], iter(packed.large), dict.fromkeys(packed.small, 0)
        for like in self.leaves:
            if like is None:
                arrays.append(next(large))
                continue
            vector, first, size = packed.small[like.dtype.name], ends[like.dtype.name], math.prod(like.shape)
            ends[like.dtype.name] += size
            arrays.append(
                (vector[first : first + size] if xp is np else _part(vector, first, size)).reshape(like.shape)
            )
        return self.structure.unflatten(arrays)


def _is_small(array: Any) -> bool:
    return 0 < array.size <= _LARGEST and not jnp.issubdtype(array.dtype, jax.dtypes.extended)


def _part(vector: jax.Array, first: int, size: int) -> jax.Array:
    """With the offset hidden from XLA, parts of one size share their code, which is then compiled once."""
    return lax.dynamic_slice(vector, (lax.optimization_barrier(np.uint32(first)),), (size,))
