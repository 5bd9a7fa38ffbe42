"""The first thing that went wrong inside compiled code, kept until the host looks."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from fractile.errors import FractileError
from fractile.spaces.task import Task
from fractile.timestep import Tick

_MESSAGES = {
    "reward": "The environment paid a reward that is NaN or infinite at step {step}. Fix its rewards.",
    "observation": "The environment gave an observation with a NaN or infinite number at step {step}. Fix it.",
    "category": "The environment gave a discrete observation outside its space at step {step}. Widen the space.",
    "mask": "No action is legal at step {step}, in an episode that goes on. End the episode, or allow an action.",
    "diverged": "The loss diverged to NaN or infinity at step {step}. Lower learning_rate, or turn on "
    "normalize_observations, normalize_rewards or max_gradient_norm.",
    "exploration": "Your exploration chose an action that is illegal, or not one of the actions' numbers, at step "
    "{step}. Choose by forward.legal_scores(), or apply forward.mask.",
    "sampler": "Your sampler gave a slot where no transition starts, at step {step}. Draw slots from "
    "transitions.uniform, or keep to those that transitions.holds.",
}


def fault_error(kind: str, step: int | str) -> FractileError:
    return FractileError(_MESSAGES[kind].format(step=step))


class Fault(NamedTuple):
    code: Int[Array, ""]  # 0 for none, or the message's place from 1.
    step: Int[Array, ""]

    def noted(self, step: Array, **happened: Bool[Array, ""]) -> "Fault":
        code = self.code
        for kind, flag in happened.items():
            code = jnp.where((code == 0) & flag, 1 + list(_MESSAGES).index(kind), code)
        return Fault(code, jnp.where(self.code == 0, step, self.step))

    def check(self) -> None:
        if code := int(self.code):
            raise fault_error(list(_MESSAGES)[code - 1], int(self.step))


def tick_faults(task: Task, tick: Tick) -> dict[str, Bool[Array, ""]]:
    faults = {"reward": ~jnp.all(jnp.isfinite(tick.reward))}
    moved = jnp.tile(tick.stepped | tick.restarted, 2)
    for leaf, *frames in zip(task.observations.leaves, tick.next_obs, tick.obs):
        values = jnp.concatenate(frames)
        if leaf.kind == "category":
            codes = values.reshape(len(values), -1) - jnp.asarray([leaf.starts])
            outside = ((codes < 0) | (codes >= jnp.asarray([leaf.sizes]))) & moved[:, None]
            faults["category"] = faults.get("category", False) | jnp.any(outside)
        elif jnp.issubdtype(values.dtype, jnp.floating):
            faults["observation"] = faults.get("observation", False) | ~jnp.all(jnp.isfinite(values))
    if task.masked:
        faults["mask"] = jnp.any(~tick.mask.any(axis=1) & (tick.restarted | (tick.stepped & ~tick.ended)))
    return faults
