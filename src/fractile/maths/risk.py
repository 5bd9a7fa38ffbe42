"""Risk measures: from an action's return distribution to a score."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.maths.atoms import Atoms
from fractile.maths.schedules import Count, Linear, is_on

Taus = Float[Array, "*shape"]
Table = Float[np.ndarray, " cell"]  # A function of the level, on an even grid from 0 to 1.
_CELLS = 4_096
_GRID = np.linspace(0, 1, _CELLS + 1)
_FINE = (1 - np.cos(np.linspace(0, np.pi, 16 * _CELLS))) / 2  # Dense at both ends, where the curves are steep.


class Risk(abc.ABC):
    """A risk measure. The greedy action has the highest score."""

    @abc.abstractmethod
    def score(self, atoms: Atoms) -> Float[Array, "*batch"]:
        """One number for each distribution on the last axis."""


class Distortion(Risk):
    """The mean of the quantile function at beta(tau), for uniform tau (Dabney et al. 2018, section 3.1).

    A head that can be asked for any level uses beta itself. The others weight their atoms by its inverse.
    """

    @abc.abstractmethod
    def distort(self, taus: Taus) -> Taus:
        """beta(tau)."""

    @abc.abstractmethod
    def weight_below(self, taus: Taus) -> Taus:
        """The inverse of beta: the share of the measure's weight that lies below each level."""

    def score(self, atoms: Atoms) -> Float[Array, "*batch"]:
        values, probabilities = atoms.sorted()
        # The outer edges are exactly 0 and 1, where some measures are too steep for a rounded sum.
        inner = self.weight_below(jnp.clip(jnp.cumsum(probabilities, axis=-1)[..., :-1], 0, 1))
        edges = jnp.concatenate([jnp.zeros_like(values[..., :1]), inner, jnp.ones_like(values[..., :1])], axis=-1)
        return Atoms(values, edges[..., 1:] - edges[..., :-1]).mean()


@dataclass(frozen=True)
class Mean(Distortion):
    def distort(self, taus: Taus) -> Taus:
        return taus

    weight_below = distort

    def score(self, atoms: Atoms) -> Float[Array, "*batch"]:
        return atoms.mean()

    def __str__(self) -> str:
        return "mean"


MEAN = Mean()


@dataclass(frozen=True)
class _Family(Distortion):
    eta: float

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}:{self.eta:.12g}"


class Cvar(_Family):
    def distort(self, taus: Taus) -> Taus:
        return self.eta * taus

    def weight_below(self, taus: Taus) -> Taus:
        return jnp.minimum(taus / self.eta, 1)


class Wang(_Family):
    def distort(self, taus: Taus) -> Taus:
        return lax.erfc(-(_normal_quantile(taus) + self.eta) / math.sqrt(2)) / 2

    def weight_below(self, taus: Taus) -> Taus:
        return Wang(-self.eta).distort(taus)


class Pow(_Family):
    def distort(self, taus: Taus) -> Taus:
        return self._power(taus, 1 / (1 + abs(self.eta)))

    def weight_below(self, taus: Taus) -> Taus:
        return self._power(taus, 1 + abs(self.eta))

    def _power(self, taus: Taus, exponent: float) -> Taus:
        return taus**exponent if self.eta >= 0 else 1 - (1 - taus) ** exponent


class Cpw(_Family):
    def distort(self, taus: Any) -> Any:
        return taus**self.eta / (taus**self.eta + (1 - taus) ** self.eta) ** (1 / self.eta)

    def weight_below(self, taus: Taus) -> Taus:
        return _look_up(np.interp(_GRID, self.distort(_FINE), _FINE), taus)


class Norm(_Family):
    def distort(self, taus: Taus) -> Taus:
        return _look_up(np.interp(_GRID, self._irwin_hall, _FINE), taus)

    def weight_below(self, taus: Taus) -> Taus:
        return _look_up(np.interp(_GRID, _FINE, self._irwin_hall), taus)

    @cached_property
    def _irwin_hall(self) -> Float[np.ndarray, " fine"]:
        """The distribution of the mean of n uniforms."""
        n = int(self.eta)
        terms = sum((-1) ** k * math.comb(n, k) * np.maximum(n * _FINE - k, 0) ** n for k in range(n + 1))
        return np.maximum.accumulate(np.clip(terms / math.factorial(n), 0, 1))


class Tabulated(Distortion):
    """Any beta, as a function of an array of levels. It is called once, so it may use NumPy or SciPy."""

    def __init__(self, beta: Callable[[np.ndarray], Any], name: str) -> None:
        levels = (np.arange(16 * _CELLS) + 0.5) / (16 * _CELLS)
        distorted = np.asarray(beta(levels.copy()), float)
        if distorted.shape not in ((), levels.shape) or not np.all((distorted >= 0) & (distorted <= 1)):
            raise FractileError(
                f"The risk measure {name} must take an array of levels, and give for each the level from 0 to 1 that "
                "is read in its place. For example, lambda tau: 0.25 * tau is CVaR at 25%."
            )
        ordered = np.sort(np.broadcast_to(distorted, levels.shape))
        self._beta = np.interp(_GRID, levels, ordered)
        self._inverse, self._name = np.searchsorted(ordered, _GRID, "right") / len(levels), name

    def distort(self, taus: Taus) -> Taus:
        return _look_up(self._beta, taus)

    def weight_below(self, taus: Taus) -> Taus:
        return _look_up(self._inverse, taus)

    def __str__(self) -> str:
        return self._name


@dataclass(frozen=True, eq=False)
class Blended(Risk):
    """A weighted average of a risk measure and the mean."""

    measure: Risk
    share: Float[Array, ""]

    def blend(self, score_by: Callable[[Risk], Array]) -> Array:
        return self.share * score_by(self.measure) + (1 - self.share) * score_by(MEAN)

    def score(self, atoms: Atoms) -> Float[Array, "*batch"]:
        return self.blend(lambda risk: risk.score(atoms))


def phased_in(risk: Risk, length_steps: int, elapsed_steps: Count) -> Risk:
    """A cautious measure is blind to a rare success, so training starts from the mean (Greenberg et al. 2022)."""
    return Blended(risk, Linear(0, 1, length_steps)(elapsed_steps)) if risk != MEAN and is_on(length_steps) else risk


def _normal_quantile(taus: Taus) -> Taus:
    """Wichura's 7-digit approximation (1988, AS 241). JAX's `ndtri` reads a float's bits, which ONNX cannot."""
    offset, tail = taus - 0.5, jnp.minimum(taus, 1 - taus)
    x = 0.180625 - offset * offset
    central = offset * (((59.10937472 * x + 159.29113202) * x + 50.434271938) * x + 3.3871327179)
    central /= ((67.1875636 * x + 78.757757664) * x + 17.895169469) * x + 1
    x = jnp.sqrt(-jnp.log(jnp.maximum(tail, 1e-30))) - 1.6
    outer = ((0.17023821103 * x + 1.3067284816) * x + 2.75681539) * x + 1.4234372777
    outer = jnp.where(tail > 0, outer / ((0.12021132975 * x + 0.7370016425) * x + 1), jnp.inf)
    return jnp.where(tail >= 0.075, central, jnp.where(offset < 0, -outer, outer))


def _look_up(table: Table, taus: Taus) -> Taus:
    entries = jnp.asarray(table, jnp.float32)
    cell = jnp.clip((taus * _CELLS).astype(jnp.int32), 0, _CELLS - 1)
    return entries[cell] + (taus * _CELLS - cell) * (entries[cell + 1] - entries[cell])
