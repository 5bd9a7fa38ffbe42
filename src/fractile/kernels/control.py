"""Control over compiled code: what runs, and what is kept in memory."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
from jax import Array, lax
from jaxtyping import Bool

State = TypeVar("State")


def materialize(arrays: State) -> State:
    """On a CPU, the arrays are written to memory here, and so are their gradients.

    XLA would otherwise compute them again inside each reader. Across a reshape or a transposition that takes a division
    for every index, and no vector instructions.
    """
    if jax.default_backend() == "cpu":  # A choice at each of the many calls would take a fifth of the tracing.
        return lax.optimization_barrier(arrays)
    return lax.platform_dependent(arrays, cpu=lax.optimization_barrier, default=lambda same: same)


def repeated(count: int, change: Callable[[State], State], state: State) -> State:
    """A loop of static length, at whose turns a GPU need not sync with the host."""
    return lax.fori_loop(0, count, lambda _, state: change(state), state)


def when(condition: Bool[Array, ""], change: Callable[[State], State], state: State) -> State:
    """Applies `change` if the condition holds.

    On a CPU, a loop of at most one turn leaves `state` in place when it does not, where `lax.cond` would copy it. A GPU
    returns to the host to decide either, so it gets a selection.
    """

    def by_loop(condition: Array, state: State) -> State:
        turned = lax.while_loop(lambda carry: carry[0], lambda carry: (~carry[0], change(carry[1])), (condition, state))
        return turned[1]

    def by_selection(condition: Array, state: State) -> State:
        return jax.tree.map(partial(lax.select, condition), change(state), state)

    return lax.platform_dependent(condition, state, cpu=by_loop, default=by_selection)
