"""How a passive learner is bound to the active one (Ostrovski et al. 2021)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from fractile.agents.learner import Learner, LearnerState
from fractile.errors import FractileError
from fractile.kernels.control import when


@dataclass(frozen=True)
class Tandem:
    tied: tuple[str, ...] = ()  # Names of the arrays that the passive learner copies after every update.
    passive_updates: int = 1
    fork_update: int | None = None  # Updates made when the fork happens.
    freeze_active: bool = False
    freeze_data_step: int | None = None

    def tie(self, active: LearnerState, passive: LearnerState) -> LearnerState:
        return passive._replace(params=passive.params | {name: active.params[name] for name in self.tied})

    def forked(self, updates: Array, active: LearnerState, passive: LearnerState) -> LearnerState:
        """The passive learner, as a copy of the active one if this is the moment. Unlike optimisers keep their own."""
        if self.fork_update is None:
            return passive
        alike = len({jax.tree.structure(learner.optimizers) for learner in (active, passive)}) == 1
        target = {name: (active.params | active.target)[name] for name in passive.target}
        copy = LearnerState(active.params, target, active.optimizers if alike else passive.optimizers)
        return when(updates == self.fork_update, lambda _: copy, passive)

    def unless_frozen(self, updates: Array, before: LearnerState, after: LearnerState) -> LearnerState:
        if not self.freeze_active or (fork := self.fork_update) is None:
            return after
        return jax.tree.map(lambda old, new: jnp.where(updates >= fork, old, new), before, after)


def tied_names(active: Learner, passive: Learner, layers: int) -> tuple[str, ...]:
    ours, theirs = active.architecture, passive.architecture
    alike: list[list[str]] = []
    for names, other_names in zip(ours.hidden_layers(), theirs.hidden_layers()):
        if names != other_names or any(ours.shapes[name] != theirs.shapes[name] for name in names):
            break
        alike.append(names)
    if layers > len(alike):
        raise FractileError(
            f"tied_layers is {layers}, and the two learners have only {len(alike)} first layers alike. "
            "The output layer is never tied. Lower tied_layers, or give both the same network."
        )
    scales = [name for name in ours.shapes if layers and name.startswith("scales.obs.") and name in theirs.shapes]
    return (*scales, *(name for names in alike[:layers] for name in names))


def check_can_fork(active: Learner, passive: Learner) -> None:
    if active.architecture.shapes != passive.architecture.shapes or active.settings.reading != passive.settings.reading:
        raise FractileError(
            "fork_step copies the active network into the passive one, and they differ. Give both the same head, "
            "layers and normalisation."
        )
