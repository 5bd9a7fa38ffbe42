"""A GRU along a sequence (Cho et al. 2014), with as little as possible inside the loop.

Automatic differentiation would save each step's gates, and add to the weight's gradient at every step. Here the loops
carry only the state and its gradient, and all else is one product over the whole sequence.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from fractile.kernels.products import transposed

State = Float[Array, "batch state"]
States = Float[Array, "time batch state"]
Driven = Float[Array, "time batch gates"]  # What the inputs add to the reset gate, the update gate and the candidate.
Kept = Float[Array, "time batch 1"]  # 0 where an episode starts, and else 1.


def gru_step(weight: Array, state: Float[Array, "*batch state"], driven: Float[Array, "*batch gates"]) -> Array:
    _, update, candidate, _ = _gates(weight, state, driven)
    return candidate + update * (state - candidate)


def plain_gru_states(weight: Array, first: State, driven: Driven, kept: Kept) -> States:
    def step(state: State, given: tuple[Array, Array]) -> tuple[State, State]:
        state = gru_step(weight, state * given[1], given[0])
        return state, state

    return lax.scan(step, first, (driven, kept))[1]


def _gates(weight: Array, state: Array, driven: Array) -> tuple[Array, Array, Array, Array]:
    (own_reset, own_update, own), (reset, update, candidate) = (
        jnp.split(x, 3, axis=-1) for x in (state @ weight, driven)
    )
    reset = _sigmoid(reset + own_reset)
    return reset, _sigmoid(update + own_update), jnp.tanh(candidate + reset * own), own


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


gru_states = jax.custom_vjp(plain_gru_states)


def _forward(weight: Array, first: State, driven: Driven, kept: Kept) -> tuple[States, tuple[Array, ...]]:
    states = plain_gru_states(weight, first, driven, kept)
    return states, (weight, jnp.concatenate([first[None], states[:-1]]) * kept, driven, kept)


def _backward(saved: tuple[Array, ...], outer: States) -> tuple[Array, State, Driven, None]:
    weight, before, driven, kept = saved
    reset, update, candidate, own = _gates(weight, before, driven)
    by_candidate = (1 - update) * (1 - candidate**2)
    by_gates = by_candidate * own * reset * (1 - reset), (before - candidate) * update * (1 - update)
    by_own, across = jnp.stack([*by_gates, by_candidate * reset], axis=2), transposed(weight)

    def step(later: State, given: tuple[Array, ...]) -> tuple[State, State]:
        total = later + given[0]
        return (total * given[1] + (total[:, None] * given[2]).reshape(len(total), -1) @ across) * given[3], total

    by_first, totals = lax.scan(step, jnp.zeros_like(outer[0]), (outer, update, by_own, kept), reverse=True)
    rows = before.reshape(-1, len(weight))
    by_weight = transposed(rows) @ (totals[:, :, None] * by_own).reshape(len(rows), -1)
    return by_weight, by_first, jnp.concatenate([totals * factor for factor in (*by_gates, by_candidate)], axis=2), None


gru_states.defvjp(_forward, _backward)
