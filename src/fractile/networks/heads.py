"""The contract of a head, and the heads that have a fixed number of outputs."""

import abc
from dataclasses import replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from fractile.maths.atoms import Atoms, chosen, midpoints, project
from fractile.maths.choice import Scores
from fractile.maths.grid import even_grid, followed_ends
from fractile.maths.loss import Loss
from fractile.maths.regression import PerQuantile, huber, quantile_loss
from fractile.maths.risk import MEAN, Distortion
from fractile.maths.schedules import Count, Linear, is_on
from fractile.maths.value_transform import IDENTITY, Transform
from fractile.networks.architecture import untrained
from fractile.networks.readout import Readout
from fractile.networks.torsos import Features

Actions = Int[Array, " batch"]


class Head(eqx.Module):
    """Features to each action's return distribution. A new head needs only `atoms` and `losses`."""

    offers_distribution: ClassVar[bool] = True  # A risk measure needs one.
    actions_share_probabilities: ClassVar[bool] = False  # Only then can a target average the actions' atoms.

    def levels(self, features: Features, key: Array | None, purpose: str) -> Any:
        """Whatever the other methods need as `levels`.

        `purpose` is "predict", "target", "choose" or "policy". A policy is deterministic, and gives no key.
        """
        return None

    @abc.abstractmethod
    def atoms(self, features: Features, levels: Any) -> Atoms:
        """Atoms with the axes (batch, action, atom)."""

    @abc.abstractmethod
    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        """Fits the distribution of each transition's action to target atoms with the axes (batch, atom)."""

    def means(self, features: Features, levels: Any) -> Scores:
        return self.atoms(features, levels).mean()

    def scores(self, features: Features, levels: Any, risk: Distortion) -> Scores:
        return self.means(features, levels) if risk == MEAN else risk.score(self.atoms(features, levels))

    def at_step(self, elapsed_steps: Count) -> "Head":
        """The head that computes the losses, so many steps after warm-up."""
        return self

    def through(self, transform: Transform) -> "Head":
        """The head with this value transform on its outputs. Only quantile heads are given one."""
        return self

    def after_update(self, target: Atoms, usable: Bool[Array, " batch"] | None, elapsed_steps: Count) -> "Head":
        """The head with new values in its `untrained` arrays. `target` has the update's target atoms."""
        return self


class ScalarHead(Head):
    """DQN (Mnih et al. 2015): one atom."""

    offers_distribution: ClassVar[bool] = False
    actions_share_probabilities: ClassVar[bool] = True

    readout: Readout
    squared: bool = eqx.field(static=True, default=False)

    def atoms(self, features: Features, levels: Any) -> Atoms:
        return Atoms.equal(self.readout(features))

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        return {"td": Loss(self.fit(self.means(features, levels), action, target), td=True)}

    def fit(self, means: Scores, action: Actions, target: Atoms) -> Float[Array, " batch"]:
        error = target.mean() - chosen(means, action)
        return error**2 / 2 if self.squared else huber(error)


class CategoricalHead(Head):
    """C51 (Bellemare et al. 2017): learned probabilities on an even grid.

    The grid spans `bounds`, or else `ends`, which follow the returns. A target network keeps the ends of its weights.
    """

    readout: Readout
    ends: Float[Array | np.ndarray, "2"] | None = untrained()
    bounds: tuple[float, float] = eqx.field(static=True, default=(0, 0))
    # The learning rate, as a share of its first value.
    rate_share: Linear = eqx.field(static=True, default=Linear.constant(1))

    @property
    def grid(self) -> Float[Array, " atom"]:
        if self.ends is not None:
            return even_grid(jnp.asarray(self.ends), self.readout.width)
        return jnp.asarray(np.linspace(*self.bounds, self.readout.width, dtype=np.float32))

    def atoms(self, features: Features, levels: Any) -> Atoms:
        probabilities = jax.nn.softmax(self.readout(features))
        return Atoms(jnp.broadcast_to(self.grid, probabilities.shape), probabilities)

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        log_probabilities = jax.nn.log_softmax(chosen(self.readout(features), action))
        return {"cross_entropy": Loss(-jnp.sum(project(target, self.grid) * log_probabilities, axis=1), td=True)}

    def after_update(self, target: Atoms, usable: Bool[Array, " batch"] | None, elapsed_steps: Count) -> "Head":
        if self.ends is None:
            return self
        return replace(self, ends=followed_ends(jnp.asarray(self.ends), target, usable, self.rate_share(elapsed_steps)))


class QuantileHead(Head):
    """Learns by quantile regression. A large `kappa` learns sooner, and only a small one ends at true quantiles."""

    actions_share_probabilities: ClassVar[bool] = True

    kappa: Linear = eqx.field(static=True, kw_only=True)
    elapsed_steps: Count = eqx.field(default=0, kw_only=True)
    transform: Transform = eqx.field(default=IDENTITY, kw_only=True)

    def through(self, transform: Transform) -> "Head":
        return replace(self, transform=transform)

    def at_step(self, elapsed_steps: Count) -> "Head":
        return replace(self, elapsed_steps=elapsed_steps)

    def fit(self, predicted: PerQuantile, taus: Float[Array, "#batch quantile"], target: Atoms) -> dict[str, Loss]:
        target = target._replace(values=self.transform.compressed(target.values))
        return {"quantile": Loss(quantile_loss(predicted, taus, target, self.kappa(self.elapsed_steps)), td=True)}


class TableHead(QuantileHead):
    """QR-DQN (Dabney et al. 2018): learned values at fixed, even levels."""

    readout: Readout
    mean_weight: Linear = eqx.field(static=True, default=Linear.constant(0))

    def atoms(self, features: Features, levels: Any) -> Atoms:
        return Atoms.equal(self.transform.expanded(self.readout(features)))

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        predicted = chosen(self.readout(features), action)
        losses = self.fit(predicted, jnp.asarray(midpoints(self.readout.width))[None, :], target)
        # Quantiles alone round each probability to a whole atom, which can hide the best action.
        if is_on(self.mean_weight.end):
            error = self.transform.mean_error(predicted, target.mean())
            losses["mean"] = Loss(error**2 / 2, self.mean_weight.end * self.readout.width, td=True)
        return losses
