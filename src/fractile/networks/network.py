"""A whole network: from stacks of observations to each action's return distribution."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from fractile.kernels.control import materialize
from fractile.networks.architecture import Role, in_role, untrained
from fractile.networks.convolution import with_fresh_directions
from fractile.networks.encoder import VECTOR, Encoder
from fractile.networks.heads import Head, ScalarHead
from fractile.networks.prior import Prior
from fractile.networks.scales import Scales
from fractile.networks.stock import Stock
from fractile.networks.torsos import Features, Torso, UserTorso
from fractile.networks.worth import WorthHead
from fractile.timestep import Leaves


class Network(eqx.Module):
    encoder: Encoder = eqx.field(static=True)
    feature_count: int = eqx.field(static=True)
    torso: Torso | UserTorso
    head: Head
    ensemble: ScalarHead | None  # Its arrays have a leading axis of members.
    worth: WorthHead | None  # With `stock`, for the risk of the whole episode.
    prior: Prior | None = untrained()
    scales: Scales = in_role(Role.SCALES)
    stock: Stock | None = in_role(Role.SCALES)

    def features(self, stacks: Leaves) -> Features:
        inputs = self.encoder(stacks, self.scales.obs)
        if self.stock is not None:
            vectors = [inputs[VECTOR]] if VECTOR in inputs else []
            inputs[VECTOR] = jnp.concatenate([*vectors, materialize(self.stock.inputs(stacks[-1]))], axis=1)
        return self.torso(inputs)

    def members(self, stacks: Leaves, features: Features) -> Float[Array, "member batch action"]:
        learned = jax.vmap(lambda head: head.means(features, None))(self.ensemble)
        return learned if self.prior is None else learned + self.prior(self.encoder(stacks, self.scales.obs))

    def observed(self, stacks: Leaves, rewards: Float[Array, " batch"]) -> "Network":
        """With running scales that have seen this batch too."""
        obs, reward = self.encoder.observed(self.scales.obs, stacks), self.scales.reward
        return replace(self, scales=replace(self.scales, obs=obs, reward=reward and reward.observed(rewards[:, None])))

    def settled(self, head: Head) -> "Network":
        """After an optimiser's step, with the head as it has adapted itself."""
        return replace(self, torso=with_fresh_directions(self.torso), head=head)
