"""Initial weights. NumPy draws them, since JAX would compile a generator for every shape."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from fractile.errors import FractileError

MAX_WEIGHTS = 500_000_000


@dataclass
class Initializer:
    scheme: str
    generator: np.random.Generator
    drawn: int = 0

    def uniform(self, limit: float, *shape: int) -> Float[np.ndarray, "*shape"]:
        self._count(shape)
        return (2 * self.generator.random(shape, np.float32) - 1) * np.float32(limit)

    def weight(self, inputs: int, outputs: int, cells: int = 1) -> Float[np.ndarray, "inputs outputs"]:
        """In a convolution, each input reaches the outputs of as many `cells` as the kernel has."""
        if self.scheme == "orthogonal":
            self._count((inputs, outputs))
            basis, triangle = np.linalg.qr(self.generator.standard_normal(sorted((inputs, outputs), reverse=True)))
            basis = basis * np.sign(np.diag(triangle))[None, :] * math.sqrt(2)
            return np.ascontiguousarray(basis if inputs >= outputs else basis.T, np.float32)
        squared_limit = {
            "fan_in": 1 / inputs,
            "dopamine": math.sqrt(3) / inputs,
            "glorot": 6 / (inputs + cells * outputs),
            "he": 6 / inputs,
        }
        return self.uniform(math.sqrt(squared_limit[self.scheme]), inputs, outputs)

    def bias(self, inputs: int, outputs: int) -> Float[np.ndarray, " outputs"]:
        return self.uniform(inputs**-0.5, outputs) if self.scheme == "fan_in" else np.zeros(outputs, np.float32)

    def _count(self, shape: tuple[int, ...]) -> None:
        self.drawn += math.prod(shape)
        if self.drawn > MAX_WEIGHTS:
            raise FractileError(
                f"The network has more than {MAX_WEIGHTS:,} weights, the limit. Lower hidden, filters or quantiles."
            )
