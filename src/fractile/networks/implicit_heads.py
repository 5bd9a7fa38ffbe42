"""The heads that are functions of the level: IQN and FQF."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from fractile.kernels.control import materialize
from fractile.kernels.cosine import cos_pi
from fractile.maths.atoms import Atoms, chosen, midpoints
from fractile.maths.choice import Scores
from fractile.maths.fractions import fraction_edges, fraction_entropy, fraction_middles, wasserstein_slope
from fractile.maths.loss import Loss
from fractile.maths.randomness import uniform
from fractile.maths.risk import Distortion
from fractile.maths.schedules import Linear
from fractile.networks.architecture import Role, in_role
from fractile.networks.dense import Dense
from fractile.networks.heads import Actions, QuantileHead
from fractile.networks.readout import Readout
from fractile.networks.torsos import Features

Taus = Float[Array, "#batch level"]
Logits = Float[Array, "batch level"]
POLICY_LEVELS = 64


class QuantileFunction(eqx.Module):
    """Each action's return at any level (Dabney et al. 2018)."""

    embedding: Dense
    readout: Readout
    first_cosine: int = eqx.field(static=True)

    def __call__(self, features: Features, taus: Taus) -> Float[Array, "batch action level"]:
        frequencies = self.first_cosine + np.arange(self.embedding.weight.shape[0], dtype=np.float32)
        embedded = self.embedding.linear(materialize(cos_pi(taus[:, :, None] * frequencies[None, None, :])))
        return self.readout.of_modulated(features, jax.nn.relu(embedded))


class ImplicitHead(QuantileHead):
    """IQN: equal atoms at levels drawn afresh each time. A policy uses fixed, even levels."""

    function: QuantileFunction
    counts: tuple[int, int, int] = eqx.field(static=True)  # Levels drawn to predict, for the target and to act.
    stratified: bool = eqx.field(static=True)
    shared: bool = eqx.field(static=True)  # One draw for the whole batch.

    def levels(self, features: Features, key: Array | None, purpose: str) -> Taus:
        if key is None:
            return jnp.asarray(midpoints(POLICY_LEVELS))[None, :]
        count = self.counts[{"target": 1, "choose": 2}.get(purpose, 0)]
        if self.stratified and purpose == "choose":
            return jnp.asarray(midpoints(count))[None, :]
        draws = uniform(key, (1 if self.shared else len(features), count))
        return (jnp.arange(count, dtype=jnp.float32)[None, :] + draws) / count if self.stratified else draws

    def atoms(self, features: Features, levels: Taus) -> Atoms:
        return Atoms.equal(self.transform.expanded(self.function(features, levels)))

    def scores(self, features: Features, levels: Taus, risk: Distortion) -> Scores:
        return self.means(features, risk.distort(levels))

    def losses(self, features: Features, levels: Taus, action: Actions, target: Atoms) -> dict[str, Loss]:
        return self.fit(chosen(self.function(features, levels), action), levels, target)


class ProposedHead(QuantileHead):
    """FQF (Yang et al. 2019): a linear layer proposes each state's levels. Its `levels` are that layer's logits."""

    function: QuantileFunction
    signed: bool = eqx.field(static=True)
    entropy_weight: Linear = eqx.field(static=True)
    proposal: Dense = in_role(Role.FRACTIONS)

    def levels(self, features: Features, key: Array | None, purpose: str) -> Logits:
        return self.proposal(stop_gradient(features))

    def atoms(self, features: Features, levels: Logits) -> Atoms:
        widths = stop_gradient(jax.nn.softmax(levels))
        values = self.transform.expanded(self.function(features, fraction_middles(widths)))
        return Atoms(values, jnp.broadcast_to(widths[:, None, :], values.shape))

    def losses(self, features: Features, levels: Logits, action: Actions, target: Atoms) -> dict[str, Loss]:
        widths = jax.nn.softmax(levels)
        edges, middles = fraction_edges(widths), stop_gradient(fraction_middles(widths))
        predicted = chosen(self.function(features, middles), action)
        at_edges = chosen(self.function(features, edges), action)
        slope = stop_gradient(wasserstein_slope(at_edges, predicted, self.signed))
        return self.fit(predicted, middles, target) | {
            "fraction": Loss(jnp.sum(slope * edges, axis=1)),
            "fraction_entropy": Loss(fraction_entropy(levels), -self.entropy_weight.end),
        }
