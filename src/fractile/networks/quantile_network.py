"""The forecaster's model of one kind of return: an ensemble of quantile networks, and a conformal correction."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.networks.initializers import Initializer

# Chebyshev spacing crowds the atoms into the tails. Stored forecasters depend on these levels.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2
LEVELS = ((_EDGES[1:] + _EDGES[:-1]) / 2).astype(np.float32)
PROBABILITIES = np.diff(_EDGES).astype(np.float32)
LOW, HIGH = (int(np.abs(LEVELS - level).argmin()) for level in (0.05, 0.95))  # The 90% interval's ends.
TERMS = 7  # The leading inputs that the linear baseline reads: a constant 1, the log horizon, and five more.
CORRECTION_GROUPS = 8
_NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS.tolist()], np.float32)
_HIDDEN = 64
_SLACK = 0.01  # Extra width, as a share. Otherwise an end that stops just short of a point mass, such as 0, misses it.
_LOG_GAPS = -12, 8
_ABOVE = np.triu(np.ones((len(LEVELS) - 1, len(LEVELS)), np.float32), 1)
# From the gaps between quantiles, as multiples of a normal distribution's, to their offsets from the median.
GAPS_TO_OFFSETS = np.diff(_NORMAL)[:, None] * (_ABOVE - _ABOVE[:, 15:17].mean(axis=1, keepdims=True))

Inputs = Float[Array | np.ndarray, "batch input"]
Quantiles = Float[Array | np.ndarray, "batch level"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)  # A module's methods take too long to call, for the loop that fits it.
class QuantileNetwork:
    """Quantiles that cannot cross, around a linear baseline. `xp` is NumPy, which fits it, or JAX's NumPy."""

    weights: tuple[Any, ...]
    biases: tuple[Any, ...]  # Each is a row.
    baseline: Float[Array | np.ndarray, "term 1"]
    log_scale: Float[Array | np.ndarray, "2 1"]  # The baseline's log residual scale, linear in the log horizon.

    @classmethod
    def initial(cls, inputs: int, generator: np.random.Generator) -> "QuantileNetwork":
        """A normal distribution around the baseline."""
        initializer = Initializer(generator, lambda fan_in, _: 3 / fan_in)
        output = np.zeros((_HIDDEN, 1 + len(LEVELS)), np.float32)
        weights = initializer.weight(inputs, _HIDDEN), initializer.weight(_HIDDEN, _HIDDEN), output
        biases = tuple(np.zeros_like(weight[:1]) for weight in weights)
        return cls(weights, biases, np.zeros((TERMS, 1), np.float32), np.zeros((2, 1), np.float32))

    def __call__(self, inputs: Inputs, xp: Any = jnp) -> Quantiles:
        location, scale = self.units(inputs, xp)
        return location + scale * self.activations(inputs, xp).quantiles

    def units(self, inputs: Inputs, xp: Any) -> tuple[Any, Any]:
        return inputs[:, :TERMS] @ self.baseline, xp.exp(inputs[:, :2] @ self.log_scale)

    def activations(self, inputs: Inputs, xp: Any) -> "Activations":
        """The outputs are the median, the log of a factor for all gaps, and the log of each gap's own."""
        layers = [inputs]
        for weight, bias in zip(self.weights[:-1], self.biases):
            layers.append(xp.maximum(layers[-1] @ weight + bias, 0))
        outputs = layers[-1] @ self.weights[-1] + self.biases[-1]
        gaps = xp.exp(xp.minimum(xp.maximum(outputs[:, 1:2] + outputs[:, 2:], _LOG_GAPS[0]), _LOG_GAPS[1]))
        return Activations(layers, gaps, outputs[:, :1] + gaps @ GAPS_TO_OFFSETS)


class Activations(NamedTuple):
    layers: list[Any]  # What each layer was given.
    gaps: Float[Array | np.ndarray, "batch gap"]
    quantiles: Quantiles  # In the network's own units.


class Correction(eqx.Module):
    """Conformalised quantile regression (Romano et al. 2019): each level moves by a multiple of the interval's width.

    Narrow and wide forecasts err differently, so the multiples are interpolated between groups of like width.
    """

    log_widths: Float[Array | np.ndarray, " group"]  # Rising.
    shifts: Float[Array | np.ndarray, "group level"]
    resolution: Float[Array | np.ndarray, ""]  # The least width of a 90% interval.

    def width(self, quantiles: Quantiles) -> Float[Array | np.ndarray, "batch 1"]:
        return quantiles[:, HIGH : HIGH + 1] - quantiles[:, LOW : LOW + 1] + self.resolution

    def __call__(self, quantiles: Quantiles, xp: Any = jnp) -> Quantiles:
        """The results may cross."""
        width, knots = self.width(quantiles), self.log_widths[None, :]
        passed = xp.clip((xp.log(width) - knots[:, :-1]) / (knots[:, 1:] - knots[:, :-1]), 0, 1)
        shifts = self.shifts[:1] + passed @ (self.shifts[1:] - self.shifts[:-1])
        floor = (self.resolution + _SLACK * width) * (_NORMAL / (_NORMAL[HIGH] - _NORMAL[LOW]))[None, :]
        return quantiles + width * shifts + floor


class ReturnModel(eqx.Module):
    """Each member left another fold of the episodes out, and the correction comes from their errors there."""

    members: tuple[QuantileNetwork, ...]
    head_share: Float[Array | np.ndarray, ""]  # The weight of the agent's own quantiles in the average.
    correction: Correction
    coverage: Float[Array | np.ndarray, ""]  # How often the 90% interval held on held-out episodes, or NaN.

    def __call__(self, inputs: Inputs, head: Quantiles) -> Quantiles:
        learned = jnp.stack([member(inputs) for member in self.members]).mean(axis=0)
        return self.correction(learned + self.head_share * (head - learned))
