"""Target updates: how the target network, or the average of the weights, follows the online network."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from fractile.kernels.control import when
from fractile.maths.schedules import Count, UpdateSchedule
from fractile.networks.architecture import Params

# From the online arrays, the target's and the number of updates made, this one included, to the target's new arrays.
TargetUpdate = Callable[[Params, Params, Count], Params]


@dataclass(frozen=True)
class Periodic:
    """Copies when a multiple of the period was passed, so that no two periods need to divide each other."""

    period_steps: int
    schedule: UpdateSchedule
    repeats: int = 1  # The learner's updates for each that the schedule calls for.

    def __call__(self, online: Params, target: Params, updates: Count) -> Params:
        scheduled = (updates - 1) // self.repeats, updates // self.repeats
        earlier, later = (self.schedule.steps_after_warmup(count) // self.period_steps for count in scheduled)
        return when(jnp.asarray(later > earlier), lambda _: jax.tree.map(jnp.copy, online), target)


@dataclass(frozen=True)
class Polyak:
    share: float | Array

    def __call__(self, online: Params, target: Params, updates: Count) -> Params:
        # In this form an array that never changes stays exactly as it is.
        return jax.tree.map(lambda new, old: old + self.share * (new - old), online, target)


@dataclass(frozen=True)
class RecentAverage:
    """Polynomial-decay averaging (Shamir and Zhang 2013), whose window is a share of all the updates so far."""

    share: float

    def __call__(self, online: Params, average: Params, updates: Count) -> Params:
        return Polyak(1 / jnp.maximum(1, self.share * updates))(online, average, updates)
