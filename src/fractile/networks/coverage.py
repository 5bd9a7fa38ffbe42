"""How well a dataset covers a state: its leverage among the network's features of the logged states."""

import math
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from fractile.networks.torsos import Features

_MOST_FEATURES = 128
_BATCHES = 32  # The window of the running second moment. It is short, since the features change.
_INVERT_PERIOD = 8
_RIDGE = 1e-3  # As a share of a feature's mean square.


class Coverage(eqx.Module):
    """With one-hot features the leverage is 1 / visits, so its inverse is a pseudo-count (Jin et al. 2021)."""

    moment: Any
    precision: Any
    batches: Any
    rows: int = eqx.field(static=True)  # The number of steps in the dataset.

    @classmethod
    def empty(cls, features: int, rows: int) -> "Coverage":
        size = _kept(np.zeros((1, features))).shape[1]
        unknown = np.eye(size, dtype=np.float32) * rows
        return cls(np.zeros_like(unknown), unknown, np.zeros((), np.int32), rows)

    def leverage(self, features: Features) -> Float[Array, " batch"]:
        return jnp.sum(_kept(features) @ self.precision * _kept(features), axis=1) / self.rows

    def observed(self, features: Features) -> "Coverage":
        kept, batches = _kept(features), self.batches + 1
        moment = self.moment + (kept.T @ kept / len(kept) - self.moment) / jnp.minimum(batches, _BATCHES)

        def inverted() -> Array:
            return jnp.linalg.inv(moment + (_RIDGE * jnp.diag(moment).mean() + 1e-12) * jnp.eye(len(moment)))

        precision = lax.cond(batches % _INVERT_PERIOD == 0, inverted, lambda: self.precision)
        return replace(self, moment=moment, precision=precision, batches=batches)


def _kept(features: Any) -> Any:
    return features[:, :: math.ceil(features.shape[1] / _MOST_FEATURES)]
