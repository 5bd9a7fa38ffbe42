"""Checks the observations and masks that a user gives a policy."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fractile.errors import FractileError
from fractile.spaces.allowed import cells_in, mask_of
from fractile.spaces.rows import coded_rows
from fractile.spaces.task import Task
from fractile.timestep import Leaves


def checked_mask(
    task: Task, obs: Any, stacks: Leaves, mask: Any, batched: bool
) -> Bool[np.ndarray, "batch action"] | None:
    """`stacks` are those of the user's `obs`. Of stacked rows, the last one's allowed actions count."""
    if mask is None and task.allowed:
        cells = cells_in(obs, task.allowed, batched or stacks[0].shape[1] > 1)
        return mask_of(task.allowed, cells[-len(stacks[0]) :], task.actions.names)
    batch = (len(stacks[0]),) if batched else ()
    legal = task.legal(tuple(stack[:, -1] if batched else stack[0, -1] for stack in stacks), mask, batch)
    if legal is not None and not legal.any(axis=-1).all():
        raise FractileError("The action mask allows no action. At least one flag must be true.")
    return legal if batched or legal is None else legal[None]


def mask_caveats(task: Task, legal: Any) -> dict[str, str]:
    problem = "This policy was trained with an action mask and was given none, so it may choose an illegal action."
    return {"no mask": f"{problem} Pass the environment's as mask=..."} if task.masked and legal is None else {}


def checked_stacks(task: Task, obs: Any, frame_stack: int) -> tuple[Leaves, bool]:
    """Checked arrays with the axes (batch, frame, ...), and whether the user gave a batch."""
    frames = (frame_stack,) if frame_stack > 1 else ()
    leaves = task.observations.leaves
    if _is_result_of_reset(obs) and not (leaves[0].path and isinstance(leaves[0].path[0], int)):
        raise FractileError(
            "This is a pair (obs, info), as reset returns it. Write obs, info = env.reset(), and give obs."
        )
    if task.is_of_a_table:
        (obs,) = task.observations.packed(_alike(coded_rows(task.observations.named, obs)))
    if isinstance(obs, list) and obs and leaves[0].path and isinstance(obs[0], dict | tuple):
        arrays = [np.stack([leaf.array(one) for one in obs]) for leaf in leaves]
    else:
        arrays = [leaf.array(obs) for leaf in leaves]
    batch = arrays[0].shape[:1] if arrays[0].ndim > len(frames + leaves[0].shape) else ()
    if batch == (0,):
        raise FractileError("The batch is empty. Give at least one observation.")
    if batch and isinstance(leaves[0].path[:1] and leaves[0].path[0], int) and _holds_rows(obs):
        raise FractileError("Give a batch of Tuple observations as a list of tuples, or as a tuple of arrays.")
    for leaf, array in zip(leaves, arrays):
        if array.shape != batch + frames + leaf.shape:
            hint = " That is a stack of frames: policy.actor() builds it from single ones." if frames else ""
            raise FractileError(
                f"{leaf.name} has shape {array.shape}. This policy takes {frames + leaf.shape}, "
                f"or a batch of those.{hint}"
            )
    if invalid := task.observations.first_invalid(tuple(arrays)):
        raise FractileError(f"{invalid.invalidity}. Give the policy an observation that its environment could give.")
    shape = (batch or (1,)) + (frames or (1,))
    return tuple(array.reshape(shape + leaf.shape) for leaf, array in zip(leaves, arrays)), bool(batch)


def checked_levels(levels: Any) -> Float[np.ndarray, " level"]:
    try:
        taus = np.atleast_1d(np.asarray(levels, float))
    except (TypeError, ValueError):
        taus = np.full(1, np.nan)
    if taus.ndim != 1 or not np.all((taus >= 0) & (taus <= 1)):
        raise FractileError(f"Levels are a list of shares from 0 to 1, such as [0.1, 0.5, 0.9], not {levels}.")
    return taus


def _holds_rows(obs: Any) -> bool:
    """Whether it could be either one row for each observation, or one for each part of a Tuple."""
    return isinstance(obs, np.ndarray) or (isinstance(obs, list) and not isinstance(obs[0], tuple | dict))


def _is_result_of_reset(obs: Any) -> bool:
    """A batch of two Dict observations has the same keys in both."""
    is_pair = type(obs) is tuple and len(obs) == 2 and isinstance(obs[1], dict)
    return is_pair and not (isinstance(obs[0], dict) and obs[0].keys() == obs[1].keys())


def _alike(columns: dict[Any, np.ndarray]) -> list[np.ndarray]:
    (first, shape), *others = ((name, values.shape) for name, values in columns.items())
    for name, own in others:
        if own != shape:
            raise FractileError(f"The column {name!r} has the shape {own}, and {first!r} has {shape}. Make them agree.")
    return list(columns.values())
