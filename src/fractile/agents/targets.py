"""Targets: from a batch to the atoms that each transition's distribution is fitted to."""

import abc
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from fractile.agents.context import Context
from fractile.maths.atoms import Atoms, backup, chosen
from fractile.maths.choice import soft_policy
from fractile.maths.truncation import truncated
from fractile.replay.readers import Batch
from fractile.spaces.actions import ActionSpace


class Target(abc.ABC):
    needs_next_action: ClassVar[bool] = False  # At an episode's last observation too, where the actor then chooses one.

    @abc.abstractmethod
    def __call__(self, context: Context) -> Atoms:
        """Atoms with the axes (batch, atom)."""

    def usable(self, batch: Batch) -> Bool[Array, " batch"] | None:
        """Which transitions have a target. None means all."""
        return None


def _weighted(atoms: Atoms, equal_weights: bool) -> Atoms:
    return Atoms.equal(atoms.values) if equal_weights else atoms


@dataclass(frozen=True)
class Bootstrap(Target):
    """One learner's selector picks the next action, and one learner's target network evaluates it.

    The critics' atoms are pooled, and their top share is dropped against overestimation (Kuznetsov et al. 2020).
    """

    double: bool = False
    other_selects: bool = False
    other_evaluates: bool = False
    equal_weights: bool = False
    dropped_share: float | None = None

    def __call__(self, context: Context) -> Atoms:
        selecting = context.other if self.other_selects and context.other else context
        evaluating = context.other if self.other_evaluates and context.other else context
        forward = selecting.online_next if self.double else selecting.target_next
        action, bonus = forward.sampled
        following = _weighted(evaluating.target_next.atoms_of(action, "target"), self.equal_weights)
        if self.dropped_share is not None:
            following = truncated(following, self.dropped_share)
        if evaluating is not context:
            following = following.scaled(evaluating.reward_unit / context.reward_unit)
        if bonus is not None:
            bonus = bonus if selecting is context else bonus * selecting.reward_unit / context.reward_unit
            following = following._replace(values=following.values + bonus[:, None])
        return context.backup(following)


@dataclass(frozen=True)
class Sarsa(Target):
    """Evaluates the action that the behaviour took next. A dataset has none after a truncation."""

    needs_next_action: ClassVar[bool] = True

    actions: ActionSpace
    equal_weights: bool = False

    def __call__(self, context: Context) -> Atoms:
        taken = self.actions.known(context.batch.next_action, jnp)
        return context.backup(_weighted(context.target_next.atoms_of(taken, "target"), self.equal_weights))

    def usable(self, batch: Batch) -> Bool[Array, " batch"]:
        is_known = batch.next_action.reshape(len(batch.discount), -1)[:, 0] != self.actions.unknown
        return is_known | (batch.discount == 0)


class MonteCarlo(Target):
    """The return that really followed, once the episode is over."""

    def __call__(self, context: Context) -> Atoms:
        return Atoms.equal(context.batch.full_return[:, None])

    def usable(self, batch: Batch) -> Bool[Array, " batch"]:
        return batch.finished


@dataclass(frozen=True)
class Munchausen(Target):
    """A bonus for the action's log-probability, and a soft bootstrap (Vieillard et al. 2020)."""

    temperature: float = 0.03
    scale: float = 0.9
    clip: float = -1.0
    mixture: bool = False
    equal_weights: bool = False

    def __call__(self, context: Context) -> Atoms:
        batch = context.batch
        _, log_policy = soft_policy(context.target.scores(), batch.mask, self.temperature)
        bonus = self.scale * jnp.clip(chosen(log_policy, batch.action), self.clip, 0)

        policy, log_policy = soft_policy(context.target_next.scores(), context.target_next.candidates, self.temperature)
        values, probabilities = _weighted(context.target_next.atoms("target"), self.equal_weights)
        values, policy = jnp.where(policy[:, :, None] > 0, values - log_policy[:, :, None], 0), policy[:, :, None]
        if self.mixture:
            following = Atoms(values.reshape(len(values), -1), (policy * probabilities).reshape(len(values), -1))
        else:
            following = Atoms(jnp.sum(policy * values, axis=1), probabilities[:, 0])
        return backup(batch.reward + bonus, batch.discount, following)
