"""Control flow in compiled code."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax
from jaxtyping import Bool

State = TypeVar("State")


def when(condition: Bool[Array, ""], change: Callable[[State], State], state: State) -> State:
    """Applies `change` if the condition holds. A loop of at most one turn leaves `state` in place when it does not,
    where `lax.cond` would copy it."""
    return lax.while_loop(lambda carry: carry[0], lambda carry: (~carry[0], change(carry[1])), (condition, state))[1]
