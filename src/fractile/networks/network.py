"""A whole network: from its inputs to each action's return distribution."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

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
from fractile.networks.convolution import with_fresh_directions
from fractile.networks.cost_head import CostHead
from fractile.networks.critics import Critic
from fractile.networks.encoder import VECTOR, Encoder
from fractile.networks.heads import Head, ScalarHead
from fractile.networks.memory import Memory
from fractile.networks.multipliers import LogMultipliers, Multipliers
from fractile.networks.prior import Prior
from fractile.networks.reward_offset import RewardOffset
from fractile.networks.scales import Scales
from fractile.networks.stock import Stock
from fractile.networks.torsos import Features, Torso, UserTorso
from fractile.networks.utility_head import UtilityHead
from fractile.spaces.actions import ActionSpace
from fractile.timestep import Inputs, Leaves, RecurrentInput

if TYPE_CHECKING:
    from fractile.agents.selectors import Selector


class Network(eqx.Module):
    encoder: Encoder = eqx.field(static=True)
    actions: ActionSpace = eqx.field(static=True)
    feature_count: int = eqx.field(static=True)
    torso: Torso | UserTorso
    memory: Memory | None
    head: Head  # If the critic has its own heads, this is a template with no arrays.
    ensemble: ScalarHead | None  # For exploration. Its arrays have a leading axis of members.
    utility: UtilityHead | None  # With `stock`, for the risk of the whole episode. It has arrays where `head` has.
    costs: CostHead | None  # With `multipliers`, for limits. Likewise.
    critic: Critic
    behaviour: Behaviour | None  # A model of a dataset's behaviour policy.
    offset: RewardOffset | None
    selector: "Selector" = in_role(Role.ACTOR)
    prior: Prior | None = untrained()
    scales: Scales = in_role(Role.SCALES)
    stock: Stock | None = in_role(Role.SCALES)
    multipliers: Multipliers | None = in_role(Role.SCALES)

    def features(self, inputs: Inputs) -> Features:
        if self.memory is None:
            return self.torso_output(inputs)
        return self.with_conditions(self.stepped(inputs)[1], inputs)

    def torso_output(self, inputs: Inputs) -> Features:
        encoded = self.encoder(inputs.obs, self.scales.obs)
        if self.memory is None and (conditions := self._conditions(inputs)):
            vectors = [encoded[VECTOR]] if VECTOR in encoded else []
            encoded[VECTOR] = jnp.concatenate([*vectors, *map(materialize, conditions)], axis=1)
        return self.torso(encoded)

    def stepped(self, inputs: Inputs) -> tuple[Float[Array, "batch state"], Features]:
        """The core's new state, and the features before any conditions."""
        assert self.memory is not None and inputs.recurrent is not None
        core_inputs = self.core_inputs(self.torso_output(inputs), inputs.recurrent)
        state, outputs = self.memory.core.step(inputs.recurrent.state, core_inputs)
        return state, self.with_skip(core_inputs, outputs)

    def core_inputs(self, features: Array, past: RecurrentInput) -> Array:
        assert self.memory is not None
        return self.memory.inputs(features, past, self.offset.offset if self.offset else 0, self.scales.reward_unit())

    def with_skip(self, core_inputs: Array, outputs: Array) -> Array:
        """A skip connection from the torso, so that the core need only remember what is not observed."""
        return jnp.concatenate([core_inputs[..., : -self.actions.encoded_size - 1], outputs], axis=-1)

    def with_conditions(self, features: Features, inputs: Inputs) -> Features:
        if self.memory is None or self.memory.blend is None:
            return features
        return self.memory.blend(jnp.concatenate([features, *self._conditions(inputs)], axis=1), relu=True)

    def log_multipliers(self, inputs: Inputs) -> LogMultipliers:
        assert self.multipliers is not None
        own = jnp.tile(self.multipliers.centre[None, :], (len(inputs.obs[0]), 1))
        return own if inputs.multipliers is None else inputs.multipliers

    def _conditions(self, inputs: Inputs) -> list[Array]:
        """The inputs that say what to maximise. A batch is relabelled with new ones, so no core may remember them."""
        found = [self.stock.inputs(inputs.stock)] if self.stock and inputs.stock else []
        return found + ([self.multipliers.inputs(self.log_multipliers(inputs))] if self.multipliers else [])

    def members(self, stacks: Leaves, features: Features) -> Float[Array, "member batch action"]:
        learned = jax.vmap(lambda head: head.means(features, None))(self.ensemble)
        return learned if self.prior is None else learned + self.prior(self.encoder(stacks, self.scales.obs))

    def observed(self, stacks: Leaves, rewards: Float[Array, " batch"]) -> "Network":
        """The network, with its running scales updated by this batch."""
        obs, reward = self.encoder.observed(self.scales.obs, stacks), self.scales.reward
        return replace(self, scales=replace(self.scales, obs=obs, reward=reward and reward.observed(rewards[:, None])))

    def with_heads(self, change: Callable[[Head], Head]) -> "Network":
        critic, head = self.critic.with_heads(self.head, change)
        return replace(self, critic=critic, head=head)

    def after_update(
        self, features: Features, target: Atoms, usable: Bool[Array, " batch"] | None, elapsed_steps: Count
    ) -> "Network":
        """Updates the arrays that have no gradient, after an optimiser's step."""
        return replace(
            self.with_heads(lambda head: head.after_update(target, usable, elapsed_steps)),
            torso=with_fresh_directions(self.torso),
            scales=self.scales.after_update(target.values),
            behaviour=self.behaviour and self.behaviour.observed(features),
        )
