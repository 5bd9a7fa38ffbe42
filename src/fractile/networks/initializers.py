"""Initial weights. NumPy draws them, since JAX would compile a generator for every shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.errors import FractileError

MAX_WEIGHTS = 500_000_000


@dataclass
class Initializer:
    """Draws uniform weights, and biases of 0 unless they are `random_biases`."""

    generator: np.random.Generator
    squared_limit: Callable[[int, int], float] | None  # From a layer's fan-in and fan-out. None: orthogonal weights.
    random_biases: bool = False
    advice: str = ""  # For a network that is too large.
    drawn: int = 0

    def uniform(self, limit: float, *shape: int) -> Float[np.ndarray, "*shape"]:
        self._count(shape)
        return (2 * self.generator.random(shape, np.float32) - 1) * np.float32(limit)

    def weight(self, inputs: int, outputs: int, cells: int = 1) -> Float[np.ndarray, "inputs outputs"]:
        """In a convolution, each input reaches the outputs of as many `cells` as the kernel has."""
        if self.squared_limit is not None:
            return self.uniform(math.sqrt(self.squared_limit(inputs, cells * outputs)), inputs, outputs)
        self._count((inputs, outputs))
        basis, triangle = np.linalg.qr(self.generator.standard_normal(sorted((inputs, outputs), reverse=True)))
        basis = basis * np.sign(np.diag(triangle))[None, :] * math.sqrt(2)
        return np.ascontiguousarray(basis if inputs >= outputs else basis.T, np.float32)

    def bias(self, inputs: int, outputs: int) -> Float[np.ndarray, " outputs"]:
        return self.uniform(inputs**-0.5, outputs) if self.random_biases else np.zeros(outputs, np.float32)

    def key(self) -> Array:
        """For a user's module."""
        return jax.random.key(self.generator.integers(2**31))

    def _count(self, shape: tuple[int, ...]) -> None:
        self.drawn += math.prod(shape)
        if self.drawn > MAX_WEIGHTS:
            raise FractileError(
                f"The network has more than {MAX_WEIGHTS:,} weights, the limit. Lower hidden, filters or quantiles."
                + self.advice
            )
