"""A whole network: from stacks of observations to each action's return distribution."""

from collections.abc import Callable
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from fractile.kernels.control import materialize
from fractile.maths.atoms import Atoms
from fractile.maths.schedules import Count
from fractile.networks.architecture import Role, in_role, untrained
from fractile.networks.behaviour import Behaviour
from fractile.networks.control import Control
from fractile.networks.convolution import with_fresh_directions
from fractile.networks.encoder import VECTOR, Encoder
from fractile.networks.heads import Head, ScalarHead
from fractile.networks.memory import Memory, Recalled
from fractile.networks.prior import Prior
from fractile.networks.reward_offset import RewardOffset
from fractile.networks.scales import Scales
from fractile.networks.stock import Stock
from fractile.networks.torsos import Features, Torso, UserTorso
from fractile.networks.worth import WorthHead
from fractile.timestep import Leaves


class Network(eqx.Module):
    encoder: Encoder = eqx.field(static=True)
    feature_count: int = eqx.field(static=True)
    torso: Torso | UserTorso
    memory: Memory | None
    head: Head  # With continuous actions it has no arrays, and only shows what kind the critics' heads are.
    ensemble: ScalarHead | None  # Its arrays have a leading axis of members.
    worth: WorthHead | None  # With `stock`, for the risk of the whole episode.
    control: Control | None  # For continuous actions.
    behaviour: Behaviour | None  # Of a dataset.
    offset: RewardOffset | None
    prior: Prior | None = untrained()
    scales: Scales = in_role(Role.SCALES)
    stock: Stock | None = in_role(Role.SCALES)

    def features(self, stacks: Leaves) -> Features:
        return self.seen(stacks) if self.memory is None else self.blended(self.stepped(stacks)[1], stacks)

    def seen(self, stacks: Leaves) -> Features:
        """The torso's output."""
        inputs = self.encoder(stacks, self.scales.obs)
        if self.stock is not None and self.memory is None:
            vectors = [inputs[VECTOR]] if VECTOR in inputs else []
            inputs[VECTOR] = jnp.concatenate([*vectors, materialize(self.stock.inputs(stacks[-1]))], axis=1)
        return self.torso(inputs)

    def stepped(self, stacks: Leaves) -> tuple[Float[Array, "batch state"], Features]:
        """The core's new state, and the features before any stock."""
        assert self.memory is not None
        past = stacks[len(self.encoder.spec.leaves)][:, 0]
        inputs = self.core_inputs(self.seen(stacks), past)
        state, outputs = self.memory.core.step(past[:, : self.memory.core.size], inputs)
        return state, self.joined(inputs, outputs)

    def core_inputs(self, seen: Array, past: Recalled) -> Array:
        assert self.memory is not None
        return self.memory.inputs(seen, past, self.offset.offset if self.offset else 0, self.scales.reward_unit())

    def joined(self, inputs: Array, outputs: Array) -> Array:
        """The head also reads the torso directly, so the core need hold only what is out of sight."""
        assert self.memory is not None
        return jnp.concatenate([inputs[..., : -self.memory.actions - 1], outputs], axis=-1)

    def blended(self, features: Features, stacks: Leaves) -> Features:
        if self.stock is None or self.memory is None or self.memory.blend is None:
            return features
        return self.memory.blend(jnp.concatenate([features, self.stock.inputs(stacks[-1])], axis=1), relu=True)

    def members(self, stacks: Leaves, features: Features) -> Float[Array, "member batch action"]:
        learned = jax.vmap(lambda head: head.means(features, None))(self.ensemble)
        return learned if self.prior is None else learned + self.prior(self.encoder(stacks, self.scales.obs))

    def observed(self, stacks: Leaves, rewards: Float[Array, " batch"]) -> "Network":
        """With running scales that have seen this batch too."""
        obs, reward = self.encoder.observed(self.scales.obs, stacks), self.scales.reward
        return replace(self, scales=replace(self.scales, obs=obs, reward=reward and reward.observed(rewards[:, None])))

    def with_heads(self, change: Callable[[Head], Head]) -> "Network":
        if self.control is None:
            return replace(self, head=change(self.head))
        critics = tuple(replace(critic, head=change(critic.head)) for critic in self.control.critics)
        return replace(self, control=replace(self.control, critics=critics))

    def after_update(
        self, features: Features, target: Atoms, usable: Bool[Array, " batch"] | None, elapsed_steps: Count
    ) -> "Network":
        """The arrays that follow rules of their own catch up with an optimiser's step."""
        return replace(
            self.with_heads(lambda head: head.after_update(target, usable, elapsed_steps)),
            torso=with_fresh_directions(self.torso),
            scales=self.scales.after_update(target.values),
            behaviour=self.behaviour and self.behaviour.observed(features),
        )
