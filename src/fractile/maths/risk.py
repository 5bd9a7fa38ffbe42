"""Distortion risk measures (Dabney et al. 2018, section 3.1).

A measure is the mean of the quantile function at beta(tau), for uniform tau. A head that can be asked for any level
uses beta itself. The others weight their atoms by its inverse.
"""

import math
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fractile.maths.atoms import Atoms
from fractile.settings.risk import MEAN, Risk

Taus = Float[Array, "*shape"]
_CELLS = 4_096


def distort(risk: Risk, taus: Taus) -> Taus:
    """beta(tau)."""
    match risk:
        case ("cvar", eta):
            return eta * taus
        case ("wang", eta):
            return lax.erfc(-(_normal_quantile(taus) + eta) / math.sqrt(2)) / 2
        case ("cpw", eta):
            return _cpw(taus, eta)
        case ("pow", eta):
            return _power(taus, eta, 1 / (1 + abs(eta)))
        case ("norm", _):
            return _look_up(_tables(risk)[0], taus)
    return taus


def weight_below(risk: Risk, taus: Taus) -> Taus:
    """The inverse of beta: the share of the measure's weight that lies below each level."""
    match risk:
        case ("cvar", eta):
            return jnp.minimum(taus / eta, 1)
        case ("wang", eta):
            return distort(Risk("wang", -eta), taus)
        case ("pow", eta):
            return _power(taus, eta, 1 + abs(eta))
        case ("cpw" | "norm", _):
            return _look_up(_tables(risk)[1], taus)
    return taus


def risk_score(risk: Risk, atoms: Atoms) -> Float[Array, "*batch"]:
    if risk == MEAN:
        return atoms.mean()
    values, probabilities = atoms.sorted()
    # The outer edges are exactly 0 and 1, where some measures are too steep for a rounded sum.
    inner = weight_below(risk, jnp.clip(jnp.cumsum(probabilities, axis=-1)[..., :-1], 0, 1))
    edges = jnp.concatenate([jnp.zeros_like(values[..., :1]), inner, jnp.ones_like(values[..., :1])], axis=-1)
    return Atoms(values, edges[..., 1:] - edges[..., :-1]).mean()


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


def _power(taus: Taus, eta: float, exponent: float) -> Taus:
    return taus**exponent if eta >= 0 else 1 - (1 - taus) ** exponent


def _cpw(taus: Taus, eta: float) -> Taus:
    return taus**eta / (taus**eta + (1 - taus) ** eta) ** (1 / eta)


@cache
def _tables(risk: Risk) -> tuple[Float[np.ndarray, " cell"], Float[np.ndarray, " cell"]]:
    """beta and its inverse on an even grid, for the measures that have a closed form one way only."""
    grid = np.linspace(0, 1, _CELLS + 1)
    fine = (1 - np.cos(np.linspace(0, np.pi, 16 * _CELLS))) / 2  # Dense at both ends, where the curves are steep.
    if risk.name == "cpw":
        levels, distorted = fine, np.asarray(_cpw(fine, risk.eta))  # type: ignore[arg-type]
    else:  # The mean of n uniforms has the Irwin-Hall distribution.
        n = int(risk.eta)
        terms = sum((-1) ** k * math.comb(n, k) * np.maximum(n * fine - k, 0) ** n for k in range(n + 1))
        levels, distorted = np.maximum.accumulate(np.clip(terms / math.factorial(n), 0, 1)), fine
    return np.interp(grid, levels, distorted), np.interp(grid, distorted, levels)


def _look_up(table: Float[np.ndarray, " cell"], taus: Taus) -> Taus:
    entries = jnp.asarray(table, jnp.float32)
    cell = jnp.clip((taus * _CELLS).astype(jnp.int32), 0, _CELLS - 1)
    return entries[cell] + (taus * _CELLS - cell) * (entries[cell + 1] - entries[cell])
