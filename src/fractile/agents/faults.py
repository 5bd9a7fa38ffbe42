"""The first error inside compiled code, recorded there and raised later on the host."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from fractile.errors import FractileError
from fractile.spaces.observations import Leaf
from fractile.spaces.task import Task
from fractile.timestep import VectorStep

_MESSAGES = {
    "reward": "The environment paid a reward that is NaN or infinite at step {step}. Fix its rewards.",
    "observation": "The environment gave a wrong observation at step {step}: {leaf.invalidity}.",
    "misfit": "The environment's {leaf.name} has a value that {leaf.dtype} cannot hold, at step {step}. Make it agree "
    "with the observation space.",
    "mask_values": "An action mask holds true or 1 where an action is legal, and else false or 0. The one at step "
    "{step} holds other numbers.",
    "mask": "No action is legal at step {step}, in an episode that goes on. End the episode, or allow an action.",
    "diverged": "The loss diverged to NaN or infinity at step {step}.",
    "exploration": "Your exploration or selector chose an action that is illegal, or not one of the actions' "
    "numbers, at step {step}. Choose by forward.legal_scores(), or apply forward.mask.",
    "sampler": "Your sampler gave a slot where no transition starts, at step {step}. Draw slots from "
    "transitions.uniform, or keep to those that transitions.holds.",
    "cost": "The environment gave a cost that is NaN or infinite at step {step}. Fix the numbers that limits names.",
}


class Diverged(FractileError):
    """A loss that is not finite. The trainer adds the likely cause to the message."""


def fault_error(kind: str, step: int | str, leaf: Leaf | None = None) -> FractileError:
    return (Diverged if kind == "diverged" else FractileError)(_MESSAGES[kind].format(step=step, leaf=leaf))


class Fault(NamedTuple):
    code: Int[Array, ""]  # 0 for no error. Otherwise it encodes the message and the observation's leaf.
    step: Int[Array, ""]

    def noted(self, step: Array, leaf: Array | int = 0, **happened: Bool[Array, ""]) -> "Fault":
        code = self.code
        for kind, flag in happened.items():
            code = jnp.where((code == 0) & flag, 1 + list(_MESSAGES).index(kind) + len(_MESSAGES) * leaf, code)
        return Fault(code, jnp.where(self.code == 0, step, self.step))

    def checked(self, step: Array, task: Task, vector_step: VectorStep) -> "Fault":
        """Records the first invalid reward, observation or mask in a vector step."""
        fault = self.noted(step, reward=~jnp.all(jnp.isfinite(vector_step.reward)))
        if vector_step.costs is not None:
            fault = fault.noted(step, cost=~jnp.all(jnp.isfinite(vector_step.costs)))
        moved = jnp.tile(vector_step.stepped | vector_step.restarted, 2)
        if vector_step.misfit is not None:
            fault = fault.noted(step, mask_values=vector_step.misfit.min() < 0)
            fault = fault.noted(step, vector_step.misfit.max() - 1, misfit=vector_step.misfit.max() > 0)
        for index, (leaf, *frames) in enumerate(zip(task.observations.leaves, vector_step.next_obs, vector_step.obs)):
            if (invalid := leaf.is_invalid(jnp.concatenate(frames), jnp)) is not None:
                fault = fault.noted(step, index, observation=jnp.any(invalid & moved))
        if task.masked:
            acts = vector_step.restarted | (vector_step.stepped & ~vector_step.ended)
            fault = fault.noted(step, mask=jnp.any(acts & ~vector_step.mask.any(axis=1)))
        return fault

    def check(self, task: Task) -> None:
        if code := int(self.code):
            leaf, place = divmod(code - 1, len(_MESSAGES))
            raise fault_error(list(_MESSAGES)[place], int(self.step), task.observations.leaves[leaf])


def check_step(task: Task, vector_step: VectorStep, live: Bool[np.ndarray, " env"], step: str) -> None:
    """The checks of `Fault.checked` on the host, for the environments that are about to act."""
    if vector_step.misfit is not None and (misfits := vector_step.misfit[live & (vector_step.misfit != 0)]).size:
        raise fault_error(
            "misfit" if misfits[0] > 0 else "mask_values", step, task.observations.leaves[max(misfits[0] - 1, 0)]
        )
    if vector_step.mask is not None and (live & ~vector_step.mask.any(axis=1)).any():
        raise fault_error("mask", step)
    if vector_step.costs is not None and not np.isfinite(vector_step.costs[live]).all():
        raise fault_error("cost", step)
    if invalid := task.observations.first_invalid(tuple(leaf[live] for leaf in vector_step.obs)):
        raise fault_error("observation", step, invalid)
