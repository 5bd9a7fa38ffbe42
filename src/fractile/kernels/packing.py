"""A tree's small arrays, joined into one vector for each type. A compiled call costs time for each array it passes."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from fractile.kernels.control import materialize


class Packed(NamedTuple):
    vectors: dict[str, Any]
    others: list[Any]


class Place(NamedTuple):
    vector: str
    start: int
    end: int
    shape: tuple[int, ...]

    def of(self, vectors: dict[str, Any]) -> Any:
        return vectors[self.vector][self.start : self.end].reshape(self.shape)


@dataclass(frozen=True)
class Packing:
    """Its methods serve NumPy's arrays and compiled code alike."""

    structure: Any
    places: tuple[Place | None, ...]  # None for an array that stays apart.

    @classmethod
    def of(cls, tree: Any, largest_size: float = math.inf) -> "Packing":
        (arrays, structure), ends, places = jax.tree.flatten(tree), Counter[str](), list[Place | None]()
        for array in arrays:
            if isinstance(array.dtype, np.dtype) and array.size <= largest_size:  # A random key has no such type.
                name = array.dtype.name
                places.append(Place(name, ends[name], ends[name] + array.size, array.shape))
                ends[name] += array.size
            else:
                places.append(None)
        return cls(structure, tuple(places))

    def packed(self, tree: Any, xp: Any = np) -> Packed:
        parts: dict[str, list[Any]] = {}
        arrays = list(zip(self.places, jax.tree.leaves(tree), strict=True))
        for place, array in arrays:
            if place:
                parts.setdefault(place.vector, []).append(xp.asarray(array, place.vector).ravel())
        others = [array for place, array in arrays if not place]
        return Packed({name: xp.concatenate(own) for name, own in parts.items()}, others)

    def unpacked(self, packed: Packed, xp: Any = np) -> Any:
        """With NumPy, the small arrays are views of the vectors."""
        vectors, others = {name: xp.asarray(vector) for name, vector in packed.vectors.items()}, iter(packed.others)
        places = [place for place in self.places if place]
        small = iter([place.of(vectors) for place in places] if xp is np else _sliced(vectors, places))
        return self.structure.unflatten([next(small if place else others) for place in self.places])


def _sliced(vectors: dict[str, Array], places: list[Place]) -> Iterator[Array]:
    """The compiler does not see the starts, so arrays of one shape share a kernel. That saves a second."""
    for place, start in zip(places, materialize([np.int32(place.start) for place in places])):
        vector, size = vectors[place.vector], place.end - place.start
        yield lax.dynamic_slice(vector, [start], [size], allow_negative_indices=False).reshape(place.shape)
