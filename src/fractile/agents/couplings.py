"""Couplings: what passes between learners around an update (Ostrovski et al. 2021)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from fractile.agents.learner import LearnerState
from fractile.kernels.control import when
from fractile.networks.architecture import Params

Learners = dict[str, LearnerState]


class Coupling:
    """A link between learners. `updates` is the number of the agent's earlier updates."""

    def before_update(self, updates: Array, learners: Learners) -> Learners:
        return learners

    def tied(self, learner: str, learners: Learners) -> Params:
        """The arrays that a learner copies in its update. Earlier learners have already been updated."""
        return {}

    def kept(self, learner: str, updates: Array, before: LearnerState, after: LearnerState) -> LearnerState:
        """The learner's state after the update. A coupling may undo the update."""
        return after


@dataclass(frozen=True)
class Fork(Coupling):
    """Makes one learner a copy of another. Where their optimisers or loss terms differ, it keeps its own."""

    source: str
    copy: str
    update: int

    def before_update(self, updates: Array, learners: Learners) -> Learners:
        source, own = learners[self.source], learners[self.copy]
        alike = len({jax.tree.structure(learner.optimizers) for learner in (source, own)}) == 1
        target = {name: (source.params | source.target)[name] for name in own.target}
        average = {name: source.policy_params[name] for name in own.average}
        copy = (source if alike else own)._replace(params=source.params, target=target, average=average)
        return learners | {self.copy: when(updates == self.update, lambda _: copy, own)}


@dataclass(frozen=True)
class Tie(Coupling):
    """One learner copies some arrays from another, after every step of its own."""

    source: str
    copy: str
    names: tuple[str, ...]

    def tied(self, learner: str, learners: Learners) -> Params:
        return {name: learners[self.source].params[name] for name in self.names if learner == self.copy}


@dataclass(frozen=True)
class Freeze(Coupling):
    """A learner stays as it is from some update on."""

    learner: str
    update: int

    def kept(self, learner: str, updates: Array, before: LearnerState, after: LearnerState) -> LearnerState:
        if learner != self.learner:
            return after
        return jax.tree.map(lambda old, new: jnp.where(updates >= self.update, old, new), before, after)
