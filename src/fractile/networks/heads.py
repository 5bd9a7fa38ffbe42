"""The contract of a head, and the heads that have a fixed number of outputs."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from fractile.maths.atoms import Atoms, chosen, midpoints, project
from fractile.maths.choice import Scores
from fractile.maths.grid import even_grid
from fractile.maths.loss import Loss
from fractile.maths.regression import Threshold, huber, quantile_loss
from fractile.maths.risk import risk_score
from fractile.networks.initializers import Initializer
from fractile.networks.readout import Readout
from fractile.networks.torsos import Features
from fractile.settings.learner import LearnerSettings
from fractile.settings.risk import MEAN, Risk

Actions = Int[Array, " batch"]


class Head(eqx.Module):
    """Features to each action's return distribution. A new head needs only `atoms` and `losses`."""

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

    def scores(self, features: Features, levels: Any, risk: Risk) -> Scores:
        return self.means(features, levels) if risk == MEAN else risk_score(risk, self.atoms(features, levels))


class ScalarHead(Head):
    """DQN (Mnih et al. 2015): one atom."""

    readout: Readout
    squared: bool = eqx.field(static=True)

    def __init__(self, features: int, actions: int, settings: LearnerSettings, initializer: Initializer) -> None:
        self.readout = Readout(features, actions, 1, settings, initializer)
        self.squared = settings.scalar_loss == "squared" or settings.loss == "mc_return"

    def atoms(self, features: Features, levels: Any) -> Atoms:
        return Atoms.equal(self.readout(features))

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        error = target.mean() - chosen(self.means(features, levels), action)
        return {"td": Loss(error**2 / 2 if self.squared else huber(error), td=True)}


class CategoricalHead(Head):
    """C51 (Bellemare et al. 2017): learned probabilities on an even grid.

    The grid spans `bounds`, or else `ends`, which follow the returns. A target network keeps the ends of its weights.
    """

    readout: Readout
    ends: Float[Array, "2"] | None
    bounds: tuple[float, float] = eqx.field(static=True)

    def __init__(self, features: int, actions: int, settings: LearnerSettings, initializer: Initializer) -> None:
        self.readout = Readout(features, actions, settings.quantiles, settings, initializer)
        self.bounds = (settings.value_min, settings.value_max)
        self.ends = np.array([-1, 1], np.float32) if settings.adaptive_grid else None  # type: ignore[assignment]

    @property
    def grid(self) -> Float[Array, " atom"]:
        if self.ends is not None:
            return even_grid(self.ends, self.readout.width)
        return jnp.asarray(np.linspace(*self.bounds, self.readout.width, dtype=np.float32))

    def atoms(self, features: Features, levels: Any) -> Atoms:
        probabilities = jax.nn.softmax(self.readout(features))
        return Atoms(jnp.broadcast_to(self.grid, probabilities.shape), probabilities)

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        log_probabilities = jax.nn.log_softmax(chosen(self.readout(features), action))
        return {"cross_entropy": Loss(-jnp.sum(project(target, self.grid) * log_probabilities, axis=1), td=True)}


class TableHead(Head):
    """QR-DQN (Dabney et al. 2018): learned values at fixed, even levels."""

    readout: Readout
    kappa: Threshold
    mean_weight: float = eqx.field(static=True)

    def __init__(self, features: int, actions: int, settings: LearnerSettings, initializer: Initializer) -> None:
        self.readout = Readout(features, actions, settings.quantiles, settings, initializer)
        self.kappa, self.mean_weight = settings.kappa, settings.mean_weight

    def atoms(self, features: Features, levels: Any) -> Atoms:
        return Atoms.equal(self.readout(features))

    def losses(self, features: Features, levels: Any, action: Actions, target: Atoms) -> dict[str, Loss]:
        taus = jnp.asarray(midpoints(self.readout.width))[None, :]
        predicted = chosen(self.readout(features), action)
        losses = {"quantile": Loss(quantile_loss(predicted, taus, target, self.kappa), td=True)}
        if self.mean_weight:  # Alone, the quantiles round every chance to a whole atom, which can hide the best action.
            error = target.mean() - predicted.mean(axis=1)
            losses["mean"] = Loss(error**2 / 2, self.mean_weight * self.readout.width, td=True)
        return losses
