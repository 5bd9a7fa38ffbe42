"""What environments tell an agent."""

from typing import Any, NamedTuple

import numpy as np

# One array for each leaf of the observation space, NumPy's or JAX's.
Leaves = tuple[Any, ...]
UNKNOWN_ACTION = -1  # Stored at an episode's last observation, where no action was chosen.
# One action for each environment or transition: its index, or in a factored space a vector from -1 to 1.
Action = Any


class RecurrentInput(NamedTuple):
    """A recurrent core's input from the previous step. At a reset the action is the unknown one, and the rest is 0."""

    state: Any
    previous_action: Action
    previous_reward: Any


class StockInput(NamedTuple):
    """The state augmentation for the risk of the whole episode."""

    surplus: Any  # The reward so far less a threshold, in the environment's rewards.
    steps: Any


class Inputs(NamedTuple):
    """All that a network reads. Every array has the batch first."""

    obs: Leaves  # With the axes (batch, frame, ...).
    mask: Any = None
    recurrent: RecurrentInput | None = None
    stock: StockInput | None = None
    action: Action | None = None  # For a critic to evaluate in place of the policy's own.
    multipliers: Any = None  # (batch, limit): log multipliers in place of the policy's own.


class TimeStep(NamedTuple):
    """What a pure JAX environment returns beside its state, unbatched.

    Attributes:
        obs: The observation.
        reward: What the step paid.
        terminated: Whether the episode has ended, with nothing more to earn.
        truncated: Whether it was cut short, as by a time limit.
        mask: True for each legal action.
        info: A dict with the costs that `limits` names.
    """

    obs: Any
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    mask: Any = None
    info: Any = None


class VectorStep(NamedTuple):
    """One step of a vector environment. The first axis of every array is the env.

    An environment may step, reset, or do both in that order. That covers the first reset, every autoreset mode, and an
    episode abandoned half-way. Masks are None in an environment that has none.
    """

    stepped: Any
    reward: Any
    terminal: Any  # Do not bootstrap across this step: the episode terminated, or a life was lost.
    ended: Any  # The episode terminated or was truncated.
    next_obs: Leaves  # Where the step led. At an episode's end, this is its true last observation.
    next_mask: Any
    restarted: Any
    obs: Leaves  # What to act on now: `next_obs`, unless the environment was reset.
    mask: Any
    infos: Any = None  # (env, key): `info` values of the episodes that ended, and else NaN. None if none did.
    misfit: Any = None  # For a value that does not fit its dtype: 1 + the leaf's index, or -1 for the mask.
    costs: Any = None  # (env, limit): the step's `info` values that limits name. None without limits.

    @classmethod
    def showing(cls, obs: Leaves, mask: Any, restarted: Any = None, reward: Any = None) -> "VectorStep":
        """A step with only the fields that an actor reads. `restarted` is None where no environment was reset."""
        return cls(None, reward, None, None, (), None, restarted, obs, mask)


def where_rows(condition: Any, if_true: Any, if_false: Any, xp: Any = np) -> Any:
    """`where` along the first axis. `xp` is NumPy or JAX's NumPy."""
    return xp.where(condition.reshape(-1, *[1] * (if_true.ndim - 1)), if_true, if_false)
