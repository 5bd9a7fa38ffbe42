"""The logs, with what a policy would have chosen at each of their steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.envs.datasets import Episode
from fractile.maths.risk import Risk
from fractile.networks.encoder import VECTOR
from fractile.policies.record import Episodes, PolicyRecord
from fractile.timestep import Leaves, Played, Tick

_LANES, _MOST_INPUTS, _MOST_FEATURES, _ROUND_BYTES = 256, 256, 128, 50_000_000
_NEAR = 0.15  # For each dimension, whose range is 2.


@dataclass(frozen=True)
class Shadowed:
    """Each array has a row for each observation, episode after episode. An episode's last starts no step."""

    first: Bool[np.ndarray, " tick"]
    reward: Float[np.ndarray, " tick"]  # Of the step that led here.
    cut: Bool[np.ndarray, " tick"]
    logged: Played
    chosen: Played
    value: Float[np.ndarray, " tick"]  # What the policy itself expects.
    inputs: Float[np.ndarray, "tick input"]  # The observation, but for its images, and any memory and stock.
    features: Float[np.ndarray, "tick feature"]  # The policy's own.

    @cached_property
    def episode(self) -> Int[np.ndarray, " tick"]:
        return np.cumsum(self.first) - 1

    @cached_property
    def starts(self) -> Int[np.ndarray, " episode"]:
        return np.flatnonzero(self.first)

    @cached_property
    def ends(self) -> Int[np.ndarray, " episode"]:
        return np.append(self.starts[1:], len(self.first)) - 1

    @cached_property
    def age(self) -> Int[np.ndarray, " tick"]:
        return np.arange(len(self.first)) - self.starts[self.episode]

    @cached_property
    def steps(self) -> Int[np.ndarray, " step"]:
        """The ticks at which a decision was made."""
        return np.flatnonzero(~self.first[1:])

    @property
    def is_continuous(self) -> bool:
        return self.chosen.ndim > 1

    @cached_property
    def agrees(self) -> Bool[np.ndarray, " step"]:
        """Whether each decision was the policy's too. Continuous ones need only be near."""
        logged, chosen = self.logged[self.steps], self.chosen[self.steps]
        if self.is_continuous:
            return np.linalg.norm(logged - chosen, axis=1) < _NEAR * chosen.shape[1]
        return logged == chosen


def shadowed(policy: PolicyRecord, risk: Risk, logs: Episode) -> Shadowed:
    """The policy follows the logged episodes, several side by side, and its choices change nothing."""
    ticks, logged = jax.tree.map(lambda array: array[:, 0], logs)
    count, starts = len(logged), np.flatnonzero(ticks.restarted)
    lanes = _lanes(ticks, _LANES)
    firsts = np.unique(starts[np.searchsorted(starts, np.arange(lanes) * count / lanes, "right") - 1])
    lasts = np.append(firsts[1:], count) - 1
    playing, describe, found = (
        Episodes(policy, risk, len(firsts)),
        jax.jit(lambda *given: _described(policy, *given)),
        [],
    )
    for offset in range(np.max(lasts - firsts) + 1):
        at, live = np.minimum(firsts + offset, lasts), firsts + offset <= lasts
        shown = Tick.showing(ticks.obs, ticks.mask, ticks.restarted, ticks.reward)
        action = playing.act(jax.tree.map(lambda array, at=at: array[at], shown))
        results = at, action, *describe(policy.params, playing.state.stacks, policy.task.actions.places(action))
        playing.played(np.maximum(logged[at], 0))
        found.append([np.asarray(own)[live] for own in results])
    at, *columns = (np.concatenate(own) for own in zip(*found))
    order = np.argsort(at)
    return Shadowed(ticks.restarted, ticks.reward.astype(float), ticks.cut, logged, *(own[order] for own in columns))


def player_of(policy: PolicyRecord, risk: Risk, logs: Episode, most: int) -> tuple[Callable[..., np.ndarray], int]:
    """Plays episodes side by side, each at whichever logged observation it is given. Also gives how many."""
    ticks = jax.tree.map(lambda array: array[:, 0], logs[0])
    playing = Episodes(policy, risk, lanes := _lanes(ticks, most))

    def act(at: Int[np.ndarray, " lane"], reward: np.ndarray | None) -> np.ndarray:
        obs, mask = jax.tree.map(lambda array: array[at], (ticks.obs, ticks.mask))
        paid = np.zeros(lanes) if reward is None else reward
        return playing.act(Tick.showing(obs, mask, np.full(lanes, reward is None), paid.astype(np.float32)))

    return act, lanes


def _lanes(ticks: Tick, most: int) -> int:
    return int(np.clip(_ROUND_BYTES * len(ticks.reward) // sum(leaf.nbytes for leaf in ticks.obs), 1, most))


def _described(policy: PolicyRecord, params: dict, stacks: Leaves, action: jax.Array) -> tuple[jax.Array, ...]:
    network, functions, lanes = policy.functions.actor.architecture.bind(params), policy.functions, len(action)
    inputs = [network.encoder(stacks, network.scales.obs).get(VECTOR, np.zeros((lanes, 0), np.float32))]
    inputs += [network.stepped(stacks)[0]] if network.memory else []
    inputs += [stacks[-1][:, 0, :1]] if network.stock else []
    value = functions.q_values(params, stacks, policy.forecaster)[np.arange(lanes), action]
    features = _narrowed(functions.features(params, stacks), _MOST_FEATURES)
    return value, _narrowed(jax.numpy.concatenate(inputs, axis=1), _MOST_INPUTS), features


def _narrowed(values: Float[jax.Array, "lane wide"], most: int) -> Float[jax.Array, "lane narrow"]:
    if values.shape[1] <= most:
        return values
    return values @ np.random.default_rng(0).standard_normal((values.shape[1], most), np.float32)
