"""Sums over the target's atoms of terms that pair each prediction with each atom, as the quantile loss has."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

Predictions = tuple[Float[Array, "batch quantile"], ...]
Targets = tuple[Float[Array, "batch atom"], ...]
Terms = Callable[..., tuple[Array, Array]]  # Elementwise, from the arrays of both sides to a loss and its gradient.


def pair_sums(terms: Terms, predictions: Predictions, targets: Targets) -> Predictions:
    plain = partial(plain_pair_sums, terms)
    return lax.platform_dependent(predictions, targets, cpu=partial(_by_loop, terms), default=plain)


def plain_pair_sums(terms: Terms, predictions: Predictions, targets: Targets) -> Predictions:
    """For a GPU, where every turn of a loop is a kernel launch."""
    pairs = terms(*(array[:, :, None] for array in predictions), *(array[:, None, :] for array in targets))
    return tuple(term.sum(axis=2) for term in pairs)


def _by_loop(terms: Terms, predictions: Predictions, targets: Targets) -> Predictions:
    """Never builds the array of all pairs."""

    def add(sums: tuple[Array, ...], atom: tuple[Array, ...]) -> tuple[tuple[Array, ...], None]:
        return tuple(total + term for total, term in zip(sums, terms(*predictions, *atom))), None

    zeros: Predictions = (jnp.zeros_like(predictions[0]),) * 2
    by_atom = tuple(array.T[:, :, None] for array in targets)
    return lax.scan(add, zeros, by_atom, unroll=4)[0]
