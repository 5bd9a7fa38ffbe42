"""A learner: a network, its loss terms, an optimiser for each group of weights, and a target copy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Bool, Float, Int

from fractile.agents.context import Context, Pass
from fractile.agents.exploration import explore
from fractile.agents.optimizers import Optimizer
from fractile.agents.targets import Target
from fractile.agents.terms import LossTerm
from fractile.errors import FractileError
from fractile.kernels.control import materialize
from fractile.maths.choice import Mask
from fractile.maths.grid import followed_ends
from fractile.maths.loss import Loss
from fractile.maths.randomness import Stream
from fractile.maths.schedules import linear
from fractile.networks.dense import with_noise
from fractile.networks.network import GRID_ENDS, Architecture, Params, named_arrays
from fractile.networks.scales import Scales
from fractile.replay.readers import Batch, NStepReader
from fractile.settings.learner import LearnerSettings
from fractile.settings.risk import parse_risk
from fractile.timestep import Leaves


class LearnerState(NamedTuple):
    params: Params
    target: Params  # Empty where there is no target network. The scales are always the online network's.
    optimizers: dict[str, Any]


class UpdateResult(NamedTuple):
    """What an update reports."""

    priorities: Float[Array, " batch"]  # Each transition's TD loss. Infinite where it had no target.
    finite: Bool[Array, ""]


def kappa_after(settings: LearnerSettings, elapsed_steps: Array | int) -> Float[Array, ""]:
    """A large threshold learns sooner, and only a small one ends at true quantiles."""
    return linear(settings.kappa_start, settings.kappa, settings.kappa_decay_steps, elapsed_steps)


@dataclass(frozen=True, eq=False)
class Learner:
    architecture: Architecture
    window: NStepReader
    target: Target
    terms: tuple[LossTerm, ...]
    optimizers: dict[str, Optimizer]

    @property
    def settings(self) -> LearnerSettings:
        return self.architecture.settings

    def init(self, params: Params) -> LearnerState:
        states = {
            group: rule.transformation.init(self._group(params, group)) for group, rule in self.optimizers.items()
        }
        return self.synchronized(LearnerState(params, {}, states))

    def synchronized(self, state: LearnerState) -> LearnerState:
        if not self.settings.target_period_steps:
            return state
        names = [name for name in state.params if self.architecture.group(name) != "scales"]
        return state._replace(target={name: jnp.copy(state.params[name]) for name in names})

    def act(self, params: Params, obs: Leaves, mask: Mask, elapsed_steps: Array, stream: Stream) -> Int[Array, " lane"]:
        network = with_noise(self.architecture.bind(params), stream.key("noise"))
        return explore(self.settings, Pass(network, obs, stream), mask, elapsed_steps, stream.key("explore"))

    def context(
        self,
        state: LearnerState,
        batch: Batch,
        stream: Stream,
        other: Context | None = None,
        elapsed_steps: Array | None = None,
    ) -> Context:
        """Without `elapsed_steps`, kappa has its final value."""
        settings, bind = self.settings, self.architecture.bind
        online = with_noise(bind(state.params), stream.key("online noise"))
        if elapsed_steps is not None and self.architecture.lowers_kappa:
            online = eqx.tree_at(lambda network: network.head.kappa, online, kappa_after(settings, elapsed_steps))
        target = with_noise(bind(stop_gradient(state.params | state.target)), stream.key("target noise"))
        unit = online.scales.reward_unit()
        batch = batch._replace(reward=batch.reward / unit, full_return=batch.full_return / unit)

        now = Pass(online, batch.obs, stream.within("online"))
        following = Pass(online, batch.next_obs, stream.within("online next"))
        proposers: tuple[Pass | None, Pass | None] = (None, None)
        if settings.head == "proposed" and settings.fraction_proposal != "target":
            proposers = (now, following if settings.fraction_proposal == "online" else now)
        target_now = Pass(target, batch.obs, stream.within("target"), proposers[0])
        target_next = Pass(target, batch.next_obs, stream.within("target next"), proposers[1])
        return Context(batch, now, following, target_now, target_next, parse_risk(settings.risk), other)

    def losses(self, context: Context) -> tuple[dict[str, Float[Array, ""]], Float[Array, " batch"]]:
        """The mean of every loss and their weighted "total", and each transition's priority."""
        batch, usable = context.batch, self.target.usable(context.batch)
        td_weight = 1 - self.settings.representation_weight if self.settings.representation != "none" else 1
        means, total, priorities = {}, jnp.float32(0), jnp.zeros_like(batch.weight)
        for name, loss in self._named_losses(context).items():
            values = loss.values if usable is None or not loss.td else jnp.where(usable, loss.values, 0)
            means[name] = jnp.mean(values)
            if loss.td:
                priorities += values
                total += td_weight * loss.weight * jnp.mean(batch.weight * values)
            elif loss.weight:
                total += loss.weight * means[name]
        return means | {"total": total}, priorities if usable is None else jnp.where(usable, priorities, jnp.inf)

    def update(
        self, state: LearnerState, batch: Batch, elapsed_steps: Array, stream: Stream, other: Context | None = None
    ) -> tuple[LearnerState, UpdateResult]:
        params = state.params | self._observed_scales(state.params, batch)
        groups = {group: self._group(params, group) for group in self.optimizers}

        def objective(groups: dict[str, Params]) -> tuple[Array, tuple[Array, Params]]:
            trained = {name: array for group in groups.values() for name, array in group.items()}
            context = self.context(state._replace(params=params | trained), batch, stream, other, elapsed_steps)
            means, priorities = self.losses(context)
            return means["total"], (priorities, self._followed_grid(context, params, elapsed_steps))

        gradients, (priorities, grid) = jax.grad(objective, has_aux=True)(groups)
        gradients = materialize(
            gradients
        )  # All before any step, or each weight is copied for the gradients that read it.
        states = {}
        for group, rule in self.optimizers.items():
            stepped, states[group] = rule.step(groups[group], gradients[group], state.optimizers[group], elapsed_steps)
            params |= stepped
        params |= self.architecture.refreshed_directions(params) | grid
        # An error that is not finite reaches the gradient of the biases, which are small enough to check every time.
        biases = [gradient.ravel() for gradient in jax.tree.leaves(gradients) if gradient.ndim <= 1]
        finite = jnp.all(jnp.isfinite(jnp.concatenate([jnp.zeros(1), *biases])))
        return LearnerState(params, state.target, states), UpdateResult(priorities, finite)

    def _named_losses(self, context: Context) -> dict[str, Loss]:
        losses: dict[str, Loss] = {}
        for term in self.terms:
            named = term(context)
            if not isinstance(named, dict) or not all(isinstance(loss, Loss) for loss in named.values()):
                raise FractileError('A loss term must return a dict such as {"my_loss": fractile.parts.Loss(values)}.')
            if repeated := named.keys() & {"total", *losses}:
                raise FractileError(f"Two losses are named {repeated.pop()!r}. Rename one of them.")
            losses |= named
        return losses

    def _group(self, params: Params, group: str) -> Params:
        return {name: array for name, array in params.items() if self.architecture.group(name) == group}

    def _followed_grid(self, context: Context, params: Params, elapsed_steps: Array) -> Params:
        if self.architecture.head is not None or GRID_ENDS not in params:
            return {}
        settings, usable = self.settings, self.target.usable(context.batch)
        length = settings.learning_rate_decay_steps
        share = linear(1, settings.learning_rate_decay, length, elapsed_steps) if length else 1.0
        return {GRID_ENDS: followed_ends(params[GRID_ENDS], self.target(context), usable, share)}

    def _observed_scales(self, params: Params, batch: Batch) -> Params:
        network = self.architecture.bind(params)
        obs, reward = network.scales.obs, network.scales.reward
        scales = Scales(
            network.encoder.observed(obs, batch.obs), reward and reward.observed(batch.first_reward[:, None])
        )
        return named_arrays(scales, "scales.")
