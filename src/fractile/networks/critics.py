"""Critics: how a network's head meets the action."""

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float, Int

from fractile.networks.cost_head import CostHead
from fractile.networks.dense import Dense
from fractile.networks.heads import Head
from fractile.networks.torsos import Features
from fractile.networks.utility_head import UtilityHead
from fractile.timestep import Action

if TYPE_CHECKING:
    from fractile.agents.forward import HeadPass, Pass

EncodedActions = Float[Array, "batch input"]  # Actions, as `ActionSpace.encoded` gives them.


class Critic(eqx.Module):
    """It answers with a pass of a head for each member of its ensemble."""

    @abc.abstractmethod
    def at(self, forward: "Pass", action: Action) -> tuple[list["HeadPass"], Int[Array, " batch"]]:
        """Each member's head pass for these actions, and each action's index on its action axis."""

    @abc.abstractmethod
    def listed(self, forward: "Pass") -> list["HeadPass"]:
        """Each member's head pass over all actions. Where they cannot be listed, over `forward.evaluated_action`."""

    @abc.abstractmethod
    def with_heads(self, head: Head, change: Callable[[Head], Head]) -> tuple["Critic", Head]:
        """Changes the heads that it uses: the network's `head`, or its own."""


class OutputPerAction(Critic):
    """The network's own head gives all actions at once, as in DQN."""

    def at(self, forward: "Pass", action: Action) -> tuple[list["HeadPass"], Int[Array, " batch"]]:
        return forward.listed, action

    def listed(self, forward: "Pass") -> list["HeadPass"]:
        network, proposer = forward.network, forward.proposer.listed[0] if forward.proposer else None
        return [forward.head_pass(network, forward.features, forward.rng, proposer)]

    def with_heads(self, head: Head, change: Callable[[Head], Head]) -> tuple[Critic, Head]:
        return self, change(head)


class Trunk(eqx.Module):
    """Dense layers on the torso's features and, in a critic, the action."""

    dense: tuple[Dense, ...]

    def __call__(self, *inputs: Float[Array, "batch _input"]) -> Features:
        features = jnp.concatenate(inputs, axis=1)
        for layer in self.dense:
            features = layer(features, relu=True)
        return features


class UserTrunk(eqx.Module):
    """A user's module from one vector of features and one encoded action to a vector."""

    module: Any

    def __call__(self, features: Features, action: EncodedActions) -> Features:
        return jax.vmap(self.module)(features, action)


class Member(eqx.Module):
    """One critic of an ensemble. Its heads have a single output action: the one that the trunk was given."""

    trunk: Trunk | UserTrunk
    head: Head
    utility: UtilityHead | None = None
    costs: CostHead | None = None

    def on(
        self, forward: "Pass", features: Features, action: EncodedActions, name: str, rows: int | None = None
    ) -> "HeadPass":
        rng = forward.rng and forward.rng.within(name)
        return forward.head_pass(self, self.trunk(features, action), rng, rows=rows)


class ActionAsInput(Critic):
    """An ensemble of critics that take the action as an input, as in SAC and TQC."""

    members: tuple[Member, ...]

    def at(self, forward: "Pass", action: Action) -> tuple[list["HeadPass"], Int[Array, " batch"]]:
        encoded = forward.network.actions.encoded(action, jnp)
        return self._passes(forward, forward.features[: len(action)], encoded), jnp.zeros(len(action), jnp.int32)

    def listed(self, forward: "Pass") -> list["HeadPass"]:
        actions, rows = forward.network.actions, len(forward.features)
        if not actions.is_enumerated:
            return self.at(forward, forward.evaluated_action)[0]
        every = jnp.tile(actions.encoded(np.arange(actions.count)), (rows, 1))
        return self._passes(forward, jnp.repeat(forward.features, actions.count, axis=0), every, rows)

    def frozen_at(self, forward: "Pass", action: Action) -> list["HeadPass"]:
        """Passes on the first rows of the batch, in which only the actions get a gradient."""
        features = stop_gradient(forward.features[: len(action)])
        return stop_gradient(self)._passes(
            forward, features, forward.network.actions.encoded(action, jnp), is_frozen=True
        )

    def with_heads(self, head: Head, change: Callable[[Head], Head]) -> tuple[Critic, Head]:
        return ActionAsInput(tuple(replace(member, head=change(member.head)) for member in self.members)), head

    def _passes(
        self,
        forward: "Pass",
        features: Features,
        action: EncodedActions,
        rows: int | None = None,
        is_frozen: bool = False,
    ) -> list["HeadPass"]:
        return [
            member.on(forward, features, action, f"critic {place} {is_frozen}", rows)
            for place, member in enumerate(self.members)
        ]
