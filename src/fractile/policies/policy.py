"""A trained network, as users call it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fractile.building.terms import build_metric
from fractile.errors import FractileError, warn
from fractile.maths.choice import normalized_variance
from fractile.maths.metrics import Pairs
from fractile.maths.risk import Risk
from fractile.policies.caveats import quantiles_with_caveats
from fractile.policies.inputs import checked_levels, checked_mask, checked_stacks
from fractile.policies.record import Episodes, PolicyRecord
from fractile.timestep import Leaves, Tick

GivenRisk = str | Callable[[np.ndarray], Any] | Risk | None  # A name, a function of the level, or an object.


class Policy:
    """A deterministic policy with no state. Get one from `fractile.train` or `fractile.load`.

    Methods take one observation as the environment gives it, or a batch of them. Where frames are stacked they take
    the stack, with the frames on the first axis; `actor()` does the stacking. Results list the actions in the action
    space's order.
    """

    def __init__(self, record: PolicyRecord) -> None:
        self._record = record
        self._warned_of: set[str] = set()

    def act(self, obs: Any, mask: Any = None, risk: GivenRisk = None) -> Any:
        """The best legal action, in the environment's own action space. `risk` replaces the one used in training."""
        record, (stacks, batched) = self._record, self._stacks(obs)
        numbers = record.choose(stacks, checked_mask(record.task, stacks, mask, batched), record.risk(risk))
        return record.task.actions.actions(numbers) if batched else record.task.actions.action(numbers[0])

    def q_values(self, obs: Any) -> Float[np.ndarray, "*batch action"]:
        """Each action's expected discounted return."""
        return self._call(self._record.functions.q_values, obs)

    def quantiles(self, obs: Any, levels: Sequence[float]) -> Float[np.ndarray, "*batch action level"]:
        """Each action's discounted return at the given levels, which lie between 0 and 1.

        It warns, once, where these are not the plain return's quantiles, or a level lies beyond the outermost atom.
        """
        taus, (stacks, batched) = checked_levels(levels), self._stacks(obs)
        quantiles, caveats = quantiles_with_caveats(self._record, stacks, taus)
        for topic in [topic for topic in caveats if topic not in self._warned_of]:
            self._warned_of.add(topic)
            warn(caveats[topic], stacklevel=2)
        return quantiles if batched else quantiles[0]

    def variance(self, obs: Any, normalized: bool = False) -> Float[np.ndarray, "*batch action"]:
        """The variance of each action's return. With `normalized`, it is divided by its mean over the actions."""
        variance = self._call(self._record.functions.variance, obs)
        return np.array(normalized_variance(jnp.asarray(variance))) if normalized else variance

    def features(self, obs: Any) -> Float[np.ndarray, "*batch feature"]:
        """The torso's output."""
        return self._call(self._record.functions.features, obs)

    def distance(self, obs: Any, other_obs: Any) -> Float[np.ndarray, "*batch"]:
        """The behavioural distance that KSMe or MICo learned. It is 0 between an observation and itself."""
        if (metric := build_metric(self._record.learner_settings)) is None:
            raise FractileError("This policy learned no distance. Train it with representation = ksme or mico.")
        ours, theirs = self.features(obs), self.features(other_obs)
        if ours.ndim == theirs.ndim and ours.shape != theirs.shape:
            raise FractileError(f"The two batches have {len(ours)} and {len(theirs)} observations. Make them equal.")
        rows = np.broadcast_arrays(np.atleast_2d(ours), np.atleast_2d(theirs))
        distances = np.array(metric.separation(Pairs.rows(*map(jnp.asarray, rows))))
        return distances if max(ours.ndim, theirs.ndim) == 2 else distances[0]

    def actor(self, risk: GivenRisk = None) -> "PolicyActor":
        """An object that plays one episode at a time, frame by frame."""
        return PolicyActor(self._record, self._record.risk(risk))

    def _call(self, function: Callable[..., Any], obs: Any) -> np.ndarray:
        stacks, batched = self._stacks(obs)
        result = np.array(self._record.functions.compiled(function)(self._record.params, stacks))
        return result if batched else result[0]

    def _stacks(self, obs: Any) -> tuple[Leaves, bool]:
        return checked_stacks(self._record.task, obs, self._record.run.frame_stack)


def record_of(policy: Policy) -> PolicyRecord:
    """A policy's inside, for the library's own use."""
    if not isinstance(policy, Policy):
        raise FractileError(f"Give a policy, such as run.policy or fractile.load(folder), not {type(policy).__name__}.")
    return policy._record


class PolicyActor:
    """Plays one environment, and stacks its frames as training did. Call `reset` when an episode starts."""

    def __init__(self, record: PolicyRecord, risk: Risk) -> None:
        self._task, self._episodes, self._restarted = record.task, Episodes(record, risk, lanes=1), True

    def reset(self) -> None:
        self._restarted = True

    def act(self, obs: Any, mask: Any = None) -> Any:
        frames, batched = checked_stacks(self._task, obs, frame_stack=1)
        if batched:
            raise FractileError(f"An actor takes one frame at a time, and this is {len(frames[0])} of them.")
        legal, newest = checked_mask(self._task, frames, mask, False), tuple(frame[:, 0] for frame in frames)
        (number,) = self._episodes.act(Tick.showing(newest, legal, np.array([self._restarted])))
        self._restarted = False
        return self._task.actions.action(number)
