"""The heads that are functions of the level: IQN and FQF."""

from typing import Any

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
from fractile.maths.regression import Threshold, quantile_loss
from fractile.maths.risk import distort
from fractile.networks.dense import Dense
from fractile.networks.heads import Actions, Head
from fractile.networks.initializers import Initializer
from fractile.networks.readout import Readout
from fractile.networks.torsos import Features
from fractile.settings.learner import LearnerSettings
from fractile.settings.risk import Risk

Taus = Float[Array, "#batch level"]
Logits = Float[Array, "batch level"]
POLICY_LEVELS = 64


def _near_one(embedding: Dense) -> Dense:
    """A random embedding switches off another half of the features at each level, so levels share little at first."""
    start = embedding.weight * np.float32(0.1), np.ones_like(embedding.bias)
    return eqx.tree_at(lambda layer: (layer.weight, layer.bias), embedding, start)


class QuantileFunction(eqx.Module):
    """Each action's return at any level (Dabney et al. 2018)."""

    embedding: Dense
    readout: Readout
    first_cosine: int = eqx.field(static=True)

    def __init__(self, features: int, actions: int, settings: LearnerSettings, initializer: Initializer) -> None:
        embedding = Dense(settings.cosines, features, initializer, settings.precision)
        self.embedding = _near_one(embedding) if settings.neutral_embedding else embedding
        self.readout = Readout(features, actions, 1, settings, initializer)
        self.first_cosine = settings.first_cosine

    def __call__(self, features: Features, taus: Taus) -> Float[Array, "batch action level"]:
        frequencies = self.first_cosine + np.arange(self.embedding.weight.shape[0], dtype=np.float32)
        embedded = self.embedding(materialize(cos_pi(taus[:, :, None] * frequencies[None, None, :])), relu=True)
        return self.readout(materialize(features[:, None, :] * embedded))[..., 0].swapaxes(1, 2)


class ImplicitHead(Head):
    """IQN: equal atoms at levels drawn afresh each time. A policy uses fixed, even levels."""

    function: QuantileFunction
    kappa: Threshold
    settings: LearnerSettings = eqx.field(static=True)

    def __init__(self, features: int, actions: int, settings: LearnerSettings, initializer: Initializer) -> None:
        self.function = QuantileFunction(features, actions, settings, initializer)
        self.kappa, self.settings = settings.kappa, settings

    def levels(self, features: Features, key: Array | None, purpose: str) -> Taus:
        if key is None:
            return jnp.asarray(midpoints(POLICY_LEVELS))[None, :]
        settings = self.settings
        count = {"target": settings.target_quantiles, "choose": settings.acting_quantiles}.get(purpose)
        count = count or settings.quantiles
        if settings.stratified_levels and purpose == "choose":
            return jnp.asarray(midpoints(count))[None, :]
        draws = uniform(key, (1 if settings.shared_levels else len(features), count))
        return (jnp.arange(count, dtype=jnp.float32)[None, :] + draws) / count if settings.stratified_levels else draws

    def atoms(self, features: Features, levels: Taus) -> Atoms:
        return Atoms.equal(self.function(features, levels))

    def scores(self, features: Features, levels: Taus, risk: Risk) -> Scores:
        return self.means(features, distort(risk, levels))

    def losses(self, features: Features, levels: Taus, action: Actions, target: Atoms) -> dict[str, Loss]:
        predicted = chosen(self.function(features, levels), action)
        return {"quantile": Loss(quantile_loss(predicted, levels, target, self.kappa), td=True)}


class ProposedHead(Head):
    """FQF (Yang et al. 2019): a linear layer proposes each state's levels. Its `levels` are that layer's logits."""

    function: QuantileFunction
    proposal: Dense
    kappa: Threshold
    settings: LearnerSettings = eqx.field(static=True)

    def __init__(self, features: int, actions: int, settings: LearnerSettings, initializer: Initializer) -> None:
        self.function = QuantileFunction(features, actions, settings, initializer)
        proposal = Dense(features, settings.quantiles, Initializer("glorot", initializer.generator))
        self.proposal = eqx.tree_at(lambda layer: layer.weight, proposal, proposal.weight * np.float32(0.01))
        self.kappa, self.settings = settings.kappa, settings

    def levels(self, features: Features, key: Array | None, purpose: str) -> Logits:
        return self.proposal(stop_gradient(features))

    def atoms(self, features: Features, levels: Logits) -> Atoms:
        widths = stop_gradient(jax.nn.softmax(levels))
        values = self.function(features, fraction_middles(widths))
        return Atoms(values, jnp.broadcast_to(widths[:, None, :], values.shape))

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        widths = jax.nn.softmax(levels)
        edges, middles = fraction_edges(widths), stop_gradient(fraction_middles(widths))
        predicted = chosen(self.function(features, middles), action)
        at_edges = chosen(self.function(features, edges), action)
        slope = stop_gradient(wasserstein_slope(at_edges, predicted, self.settings.fraction_rule == "signed"))
        return {
            "quantile": Loss(quantile_loss(predicted, middles, target, self.kappa), td=True),
            "fraction": Loss(jnp.sum(slope * edges, axis=1)),
            "fraction_entropy": Loss(fraction_entropy(levels), -self.settings.fraction_entropy),
        }
