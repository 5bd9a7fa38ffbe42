"""A policy's forecaster: return distributions that were fitted to its own play. `forecasting/` fits one."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from fractile.agents.forward import Pass
from fractile.maths.atoms import Atoms, chosen
from fractile.maths.choice import best_score
from fractile.networks.architecture import Params, named_arrays, with_arrays
from fractile.networks.critics import ActionAsInput, Member
from fractile.networks.encoder import VECTOR
from fractile.networks.network import Network
from fractile.networks.quantile_network import (
    LEVELS,
    PROBABILITIES,
    Correction,
    Inputs,
    QuantileNetwork,
    Quantiles,
    ReturnModel,
)
from fractile.timestep import Action

FOLDS = 3
TO_THE_END = 1e9  # A horizon that no episode reaches.
PREFIX = "forecaster."  # The prefix of its arrays' names in a policy's file.
_MAX_WIDTH = 128  # The widest features of a state, or code of an action.

Number = Float[Array | np.ndarray, ""]
PerRow = Float[Array | np.ndarray, " batch"]


class View(NamedTuple):
    """What a forecaster sees, with a row for each pair of a state and an action."""

    features: Inputs  # The first is the head's mean.
    head: Quantiles  # The agent's own, at LEVELS, in the environment's rewards.


def view_of(forward: Pass, action: Action | None = None) -> View:
    """By default of every action at each state. Stored forecasters depend on these features and on their order."""
    atoms, actions = forward.atoms(), forward.network.actions
    if not actions.is_enumerated:
        taken, best = (actions.encoded(own, jnp) for own in (forward.evaluated_action, forward.best_action()))
        codes = _narrowed(jnp.concatenate([taken, offset := taken - best], axis=1))[:, None]
        regret = jnp.sqrt(jnp.mean(offset**2, axis=1, keepdims=True))
    else:
        # Without the mask, since `policy.quantiles` is given none.
        scores, candidates = forward.scores(), forward.candidates_within(None)
        regret = jnp.abs(best_score(scores, candidates)[:, None] - scores)
        codes = _narrowed(jnp.eye(scores.shape[1], dtype=jnp.float32))[None]
        if action is not None:
            atoms = Atoms(*(part[:, None] for part in atoms.of(action)))
            regret, codes = chosen(regret, action)[:, None], codes[0][action][:, None]
    own = jnp.stack([atoms.mean(), jnp.sqrt(atoms.variance()), regret, jnp.tanh(100 * regret)], axis=2)
    parts = own, codes, _state_features(forward)[:, None]
    features = jnp.concatenate([jnp.broadcast_to(part, (*regret.shape, part.shape[2])) for part in parts], axis=2)
    head = forward.in_rewards(atoms.quantiles(jnp.asarray(LEVELS)))
    return View(features.reshape(-1, features.shape[2]), head.reshape(-1, len(LEVELS)))


def _state_features(forward: Pass) -> Float[Array, "batch feature"]:
    """A short vector serves as it is. Images, wide codes, memories and stocks are read through the agent's torso."""
    network = forward.network
    inputs = network.encoder(forward.obs, network.scales.obs)
    is_plain = inputs.keys() == {VECTOR} and network.memory is None and network.stock is None
    return inputs[VECTOR] if is_plain and inputs[VECTOR].shape[1] <= _MAX_WIDTH else _narrowed(forward.features)


def _narrowed(values: Float[Array, "batch wide"]) -> Float[Array, "batch narrow"]:
    """By a random projection. NumPy never changes this generator's stream."""
    if values.shape[1] <= _MAX_WIDTH:
        return values
    weights = np.random.RandomState(0).standard_normal((values.shape[1], _MAX_WIDTH)) / np.sqrt(values.shape[1])
    return values @ weights.astype(np.float32)


class Encoding(eqx.Module):
    """From a view's features and a question about time to a quantile network's inputs. `xp` is NumPy or JAX's."""

    mean: Float[Array | np.ndarray, " feature"]
    spread: Float[Array | np.ndarray, " feature"]
    gamma: Number
    remaining: Float[Array | np.ndarray, " age"]  # The steps that an episode of each age has left, on average.

    def standardized(self, features: Inputs, xp: Any = jnp) -> Inputs:
        return xp.clip((features - self.mean[None, :]) / self.spread[None, :], -10, 10)

    def discounted(self, standardized: Inputs, xp: Any = jnp) -> Inputs:
        """The discounted return does not depend on the time, so most terms are 0."""
        value = standardized[:, :1]
        return xp.concatenate([0 * value + 1, 0 * value, value, *[0 * value] * 7, standardized], axis=1)

    def summed(self, standardized: Inputs, age: Any, horizon: PerRow, xp: Any = jnp) -> Inputs:
        """For the plain sum of the next `horizon` rewards, in an episode that has made `age` steps."""
        age = xp.minimum(age, len(self.remaining) - 1)
        span, value = xp.minimum(horizon, self.remaining[age]), standardized[:, 0]
        share, felt = span / self.remaining.max(), 1 - xp.minimum(self.gamma, 0.99) ** span
        terms = [xp.ones_like(span), xp.log(share) / 2, value, share, felt, value * share, value * felt]
        times = [2 * age / len(self.remaining), xp.log1p(age) / 4, xp.minimum(xp.log(horizon / span), 2)]
        return xp.concatenate([xp.stack(terms + times, axis=1).astype("float32"), standardized], axis=1)


class Support(eqx.Module):
    """Where the policy played. Far from there a fitted network only guesses, and the agent's head knows more."""

    prototypes: Float[Array | np.ndarray, "prototype feature"]
    radius: Number  # Held-out play stayed this near to them.

    def distance(self, standardized: Inputs, xp: Any = jnp) -> PerRow:
        squares = (self.prototypes**2).sum(axis=1)[None, :] - 2 * standardized @ self.prototypes.T
        return xp.sqrt(xp.maximum(squares.min(axis=1) + (standardized**2).sum(axis=1), 0))

    def novelty(self, standardized: Inputs) -> Float[Array, " batch"]:
        """0 within the radius, and 1 from twice as far."""
        return jnp.clip(self.distance(standardized) / self.radius - 1, 0, 1)


class Play(eqx.Module):
    """What a forecaster was fitted to."""

    budget: Any  # The run's forecast_steps.
    steps: Any
    episodes: Any  # Those without random actions, which the coverage is measured on.
    has_ends: Any  # Whether any episode ended by itself.
    time_limit: Any  # The length at which episodes were truncated, or TO_THE_END.
    reward_range: Float[Array | np.ndarray, "2"]


class Forecaster(eqx.Module):
    encoding: Encoding
    support: Support
    discounted: ReturnModel
    summed: ReturnModel
    play: Play

    def atoms(self, forward: Pass) -> tuple[Atoms, Float[Array, "batch action"]]:
        """Each action's discounted return, and the share of it that is the head's because the state is novel."""
        features, head = view_of(forward)
        standardized, batch = self.encoding.standardized(features), len(forward.features)
        steps = jnp.minimum(1 / (1 - self.encoding.gamma), TO_THE_END)
        with jax.default_matmul_precision("highest"):  # A GPU's usual products are coarser than a narrow forecast.
            fitted = self.discounted(self.encoding.discounted(standardized), head)
            novelty = self.support.novelty(standardized)
        values = self._possible(fitted + novelty[:, None] * (head - fitted), steps)
        return _as_atoms(values.reshape(batch, -1, len(LEVELS))), novelty.reshape(batch, -1)

    def sums(self, view: View, age: Int[Array, " batch"], horizon: PerRow) -> tuple[Atoms, Float[Array, " batch"]]:
        """The plain sum of the next `horizon` rewards, or of those that the episode has left. Also the novelty."""
        standardized = self.encoding.standardized(view.features)
        with jax.default_matmul_precision("highest"):
            fitted = self.summed(self.encoding.summed(standardized, age, horizon), view.head)
            novelty = self.support.novelty(standardized)
        left = jnp.where(age < self.play.time_limit, self.play.time_limit - age, TO_THE_END)
        steps = jnp.minimum(horizon, left)[:, None]
        return _as_atoms(self._possible(fitted, steps)), novelty

    def _possible(self, quantiles: Quantiles, steps: Array) -> Array:
        """Within what from 1 to so many of the rewards that were seen can add up to."""
        low, high = self.play.reward_range[0], self.play.reward_range[1]
        return jnp.clip(quantiles, jnp.minimum(low, low * steps), jnp.maximum(high, high * steps))


def _as_atoms(quantiles: Float[Array, "*batch level"]) -> Atoms:
    values = jnp.sort(quantiles, axis=-1)
    return Atoms(values, jnp.broadcast_to(PROBABILITIES, values.shape))


class CriticForecaster(eqx.Module):
    """What format 1 stored for continuous actions: a critic that learned the plain return by bootstrapping."""

    critic: Member

    def atoms(self, forward: Pass) -> tuple[Atoms, Float[Array, "batch action"]]:
        values, probabilities = self.critic.on(forward, forward.features, forward.evaluated_action, "").atoms()
        atoms = Atoms(forward.in_rewards(values), probabilities)
        return atoms, jnp.zeros(atoms.values.shape[:2])


AnyForecaster = Forecaster | CriticForecaster | None


def forecaster_arrays(forecaster: AnyForecaster) -> Params:
    return named_arrays(forecaster, PREFIX)


def forecaster_from(arrays: Params, network: Network) -> AnyForecaster:
    """From `forecaster_arrays`. It raises a KeyError if some are missing."""
    if not arrays:
        return None
    own = {name.removeprefix(PREFIX): jax.device_put(array) for name, array in arrays.items()}
    if isinstance(network.critic, ActionAsInput) and any(name.startswith("critic.") for name in own):
        return with_arrays(CriticForecaster(network.critic.members[0]), own)
    member, blank = QuantileNetwork.initial(1, np.random.default_rng(0)), np.zeros(())
    model = ReturnModel((member,) * FOLDS, blank, Correction(*[blank] * 3), blank)
    return with_arrays(Forecaster(Encoding(*[blank] * 4), Support(blank, blank), model, model, Play(*[blank] * 6)), own)
