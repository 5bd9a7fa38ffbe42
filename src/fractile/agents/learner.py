"""A learner: a network, its target rule and loss terms, an optimiser for each kind of weight, and a target network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Bool, Float

from fractile.agents.context import Clock, Context
from fractile.agents.forward import Pass
from fractile.agents.hooks import Hook
from fractile.agents.losses import Losses, reduced
from fractile.agents.optimizers import Optimizer
from fractile.agents.target_updates import TargetUpdate
from fractile.agents.targets import Target
from fractile.agents.terms import LossTerm
from fractile.kernels.control import materialize
from fractile.maths.atoms import Atoms
from fractile.maths.risk import Risk, phased_in
from fractile.networks.architecture import Architecture, Params, Role, named_arrays
from fractile.networks.dense import with_noise
from fractile.networks.network import Network
from fractile.replay.readers import Batch, NStepReader

Weights = dict[Role, Params]  # The arrays that are trained.


class LearnerState(NamedTuple):
    params: Params
    target: Params  # Empty where there is no target network. The scales are always the online network's.
    optimizers: dict[Role, optax.OptState]
    terms: Params  # The loss terms' own arrays.
    average: Params  # Of the weights, over recent updates. Empty where the policy is the online network.

    @property
    def policy_params(self) -> Params:
        return self.params | self.average


class UpdateResult(NamedTuple):
    priorities: Float[Array, " batch"]
    finite: Bool[Array, ""]
    of_hooks: tuple[Array | None, ...]  # Passed to each hook's `updated`.


@dataclass(frozen=True, eq=False)
class Learner:
    architecture: Architecture[Network]
    reader: NStepReader
    risk: Risk
    target: Target
    terms: Architecture[dict[str, LossTerm]]
    optimizers: dict[Role, Optimizer]
    target_update: TargetUpdate | None  # None: the online network is its own target.
    td_weight: float = 1.0
    # Picks the online passes that supply the quantile levels of the target network's two passes, as in FQF.
    proposers: Callable[[Pass, Pass], tuple[Pass | None, Pass | None]] = lambda *_: (None, None)
    hooks: tuple[Hook, ...] = ()
    risk_ramp_steps: int = 0
    averaging: TargetUpdate | None = None

    def init(self, params: Params, terms: Params) -> LearnerState:
        shared = self.architecture.having(params, Role.SCALES, Role.ACTOR)
        followed = [name for name in params if self.target_update and name not in shared]
        state = LearnerState(params, {name: jnp.copy(params[name]) for name in followed}, {}, terms, {})
        weights = self._weights(state)
        averaged = [name for role in weights if self.averaging and role is not Role.TERMS for name in weights[role]]
        return state._replace(
            optimizers={role: self.optimizers[role].transformation.init(weights[role]) for role in weights},
            average={name: jnp.copy(params[name]) for name in averaged},
        )

    def reader_for(self, state: LearnerState) -> NStepReader:
        """After an outlier penalty it uses 1-step returns: n-step ones would blame an action for later exploration."""
        return replace(self.reader, one_step=self.architecture.bind(state.params).scales.has_far_penalty())

    def update(
        self, state: LearnerState, batch: Batch, clock: Clock, other: Context | None = None, tied: Params | None = None
    ) -> tuple[LearnerState, UpdateResult]:
        """One gradient step. `tied` holds arrays that are copied from another learner."""
        # 1. Update the running statistics with the batch.
        network = self.architecture.bind(state.params).observed(batch.obs, batch.first_reward)
        for hook in self.hooks:
            network = hook.observed(network, batch)
        state = state._replace(params=named_arrays(network))

        # 2. Compute the target, and the losses against it.
        def objective(weights: Weights) -> tuple[Array, tuple[Array, Atoms, Array, tuple[Array | None, ...]]]:
            trial = self._with_weights(state, weights)
            context = self.context(trial, batch, clock, other)
            losses = self.losses(trial, context)
            of_hooks = tuple(own() if own else None for own in context._hook_results)
            return losses.total, (context.online.features, context.target_atoms, losses.priorities, of_hooks)

        differentiated = jax.value_and_grad(objective, has_aux=True)
        (loss, (features, target_atoms, priorities, of_hooks)), gradients = differentiated(self._weights(state))

        # 3. Step the weights, and then update the arrays that have no gradient.
        state = self._stepped(state, gradients, clock, loss, lambda weights: objective(weights)[0])
        network, usable = self.architecture.bind(state.params), self.target.usable(batch)
        params = named_arrays(network.after_update(features, target_atoms, usable, clock.elapsed_steps)) | (tied or {})

        # 4. Update the target network, and the average of the weights.
        target = _followed(self.target_update, params, state.target, clock)
        average = _followed(self.averaging, params, state.average, clock)
        result = UpdateResult(priorities, _is_finite(gradients), of_hooks)
        return state._replace(params=params, target=target, average=average), result

    def context(self, state: LearnerState, batch: Batch, clock: Clock, other: Context | None = None) -> Context:
        rng, bind = clock.rng, self.architecture.bind
        online = with_noise(bind(state.params), rng.key("online noise"))
        online = online.with_heads(lambda head: head.at_step(clock.elapsed_steps))
        target = with_noise(bind(stop_gradient(state.params | state.target)), rng.key("target noise"))
        for hook in self.hooks:
            batch = hook.prepared(online, batch, rng)
        unit, risk = online.scales.reward_unit(), phased_in(self.risk, self.risk_ramp_steps, clock.elapsed_steps)
        batch = batch._replace(reward=batch.reward / unit, full_return=batch.full_return / unit)

        def passes_of(network: Network, name: str, *proposers: Pass | None) -> tuple[Pass, Pass]:
            now = Pass(network, batch.inputs, risk, rng.within(name), proposers[0])
            return now, Pass(network, batch.next_inputs, risk, rng.within(f"{name} next"), proposers[1])

        onlines = passes_of(online, "online", None, None)
        targets = passes_of(target, "target", *self.proposers(*onlines))
        results = [tuple(hook.attach(*passes, batch) for hook in self.hooks) for passes in (onlines, targets)]
        return Context(batch, *onlines, *targets, other, clock, self.target, results[0])

    def losses(self, state: LearnerState, context: Context) -> Losses:
        terms = self.terms.bind(state.terms).values()
        return reduced(terms, context, self.target.usable(context.batch), self.td_weight)

    def _weights(self, state: LearnerState) -> Weights:
        of_terms = self.terms.having(state.terms, Role.VALUES, Role.COMPLEX)
        of_network = partial(self.architecture.having, state.params)
        return {role: of_terms if role is Role.TERMS else of_network(role) for role in self.optimizers}

    def _with_weights(self, state: LearnerState, weights: Weights) -> LearnerState:
        own = {name: array for role in weights if role is not Role.TERMS for name, array in weights[role].items()}
        return state._replace(params=state.params | own, terms=state.terms | weights.get(Role.TERMS, {}))

    def _stepped(
        self, state: LearnerState, gradients: Weights, clock: Clock, loss: Array, loss_at: Callable[[Weights], Array]
    ) -> LearnerState:
        gradients = materialize(gradients)  # Finish all gradients first, or XLA copies each weight before its step.
        before, weights, states = self._weights(state), {}, {}
        for role, rule in self.optimizers.items():
            arrays = before[role], gradients[role], state.optimizers[role]
            own_loss = lambda own, role=role: loss_at(before | {role: own})  # noqa: E731
            weights[role], states[role] = rule.step(*arrays, clock.elapsed_steps, loss, own_loss)
        return self._with_weights(state, weights)._replace(optimizers=states)


def _followed(update: TargetUpdate | None, params: Params, follower: Params, clock: Clock) -> Params:
    """Integer arrays are constant, and are left out."""
    moving = {name: array for name, array in follower.items() if jnp.issubdtype(array.dtype, jnp.inexact)}
    return follower | (update({name: params[name] for name in moving}, moving, clock.updates + 1) if update else {})


def _is_finite(gradients: Weights) -> Bool[Array, ""]:
    """Checks only the biases' gradients, which are small. Any NaN or infinity in the loss reaches them."""
    biases = [gradient.ravel() for gradient in jax.tree.leaves(gradients) if gradient.ndim <= 1]
    return jnp.all(jnp.isfinite(jnp.concatenate([jnp.zeros(1), *biases])))
