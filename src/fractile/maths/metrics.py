"""Behavioural metrics on features: MICo (Castro et al. 2021) and KSMe (Castro et al. 2023)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Pairwise = Float[Array, "*pair"]


def _root(x: Pairwise) -> Pairwise:
    """A square root with derivative 0 at 0, where identical features would otherwise give NaN."""
    positive = x > 1e-30
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, x, 1)), 0)


class Pairs(NamedTuple):
    """Pairs of feature vectors, by their inner products, from which every formula here follows."""

    xx: Pairwise
    xy: Pairwise
    yy: Pairwise

    @classmethod
    def all(cls, x: Float[Array, "p feature"], y: Float[Array, "q feature"]) -> "Pairs":
        inner = jnp.matmul(x, y.T, precision="highest")  # A GPU's TF32 would lose the distance of near features.
        return cls(jnp.sum(x * x, axis=1)[:, None], inner, jnp.sum(y * y, axis=1)[None, :])

    @classmethod
    def rows(cls, x: Float[Array, "batch feature"], y: Float[Array, "batch feature"]) -> "Pairs":
        return cls(jnp.sum(x * x, axis=1), jnp.sum(x * y, axis=1), jnp.sum(y * y, axis=1))

    def cosine(self) -> Pairwise:
        return self.xy / (_root(self.xx) * _root(self.yy) + 1e-9)

    def angle(self) -> Pairwise:
        cosine = self.cosine()
        return jnp.arctan2(_root(1 - cosine**2), cosine)


@dataclass(frozen=True)
class Mico:
    beta: float = 0.1

    def between(self, pairs: Pairs) -> Pairwise:
        return (pairs.xx + pairs.yy) / 2 + self.beta * pairs.angle()

    def immediate(self, reward_gap: Pairwise) -> Pairwise:
        return reward_gap

    def separation(self, pairs: Pairs) -> Pairwise:
        """The reduced MICo distance: U(x, y) less the mean of U(x, x) and U(y, y)."""
        return self.between(pairs) - _mean_to_self(self, pairs)


def dot(pairs: Pairs) -> Pairwise:
    return pairs.xy


def squared_distance(pairs: Pairs) -> Pairwise:
    return jnp.maximum(pairs.xx + pairs.yy - 2 * pairs.xy, 0)


def squared_angle(pairs: Pairs) -> Pairwise:
    return pairs.angle() ** 2


def implicit_kernel(squared: Callable[[Pairs], Pairwise], beta: float) -> Callable[[Pairs], Pairwise]:
    """The kernel that is built from a squared distance."""
    return lambda pairs: (pairs.xx + pairs.yy - beta * squared(pairs)) / 2


@dataclass(frozen=True)
class Ksme:
    between: Callable[[Pairs], Pairwise] = dot
    reward_range: float = 2.0

    def immediate(self, reward_gap: Pairwise) -> Pairwise:
        return 1 - reward_gap / self.reward_range

    def separation(self, pairs: Pairs) -> Pairwise:
        """k(x, x) + k(y, y) - 2 k(x, y)."""
        return 2 * (_mean_to_self(self, pairs) - self.between(pairs))


def _mean_to_self(metric: Mico | Ksme, pairs: Pairs) -> Pairwise:
    return sum(metric.between(Pairs(norm, norm, norm)) for norm in (pairs.xx, pairs.yy)) / jnp.float32(2)
