"""The pessimism that keeps an actor's critics from overestimating (Kuznetsov et al. 2020)."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.kernels.pair_sums import pair_sums
from fractile.maths.atoms import Atoms


def pooled(distributions: Sequence[Atoms]) -> Atoms:
    """The uniform mixture of the critics' distributions."""
    if len(distributions) == 1:
        return distributions[0]
    values, probabilities = (jnp.concatenate(arrays, axis=-1) for arrays in zip(*distributions))
    return Atoms(values, probabilities / len(distributions))


def truncated(atoms: Atoms, share: Float[Array, ""] | float) -> Atoms:
    """Without the top share of the probability, for atoms with the axes (batch, atom).

    Each atom counts the probability above it, so none need be sorted, and ties lose alike.
    """

    def terms(own: Array, other: Array, probability: Array) -> tuple[Array, Array]:
        return jnp.where(other > own, probability, 0), jnp.where(other == own, probability, 0)

    above, tied = pair_sums(terms, (atoms.values,), tuple(atoms))
    lost = jnp.clip((share - above) / jnp.maximum(tied, 1e-30), 0, 1)
    return Atoms(atoms.values, atoms.probabilities * (1 - lost) / (1 - share))
