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
from fractile.settings.fields import Rule, checked_number
from fractile.timestep import Leaves, Tick

GivenRisk = str | Callable[[np.ndarray], Any] | Risk | None  # A name, a function of the level, or an object.


class Policy:
    """A deterministic policy. Get one from `fractile.train` or `fractile.load`.

    Methods take one observation as the environment gives it, or a batch of them. Where frames are stacked they take
    the stack, with the frames on the first axis; `actor()` does the stacking. Results list the actions in the action
    space's order. A policy with memory or an episode's risk acts through `actor()` alone, and its other methods
    describe an episode's first step. One that learned from a table takes a row or a DataFrame, by the columns' names.
    Where actions are continuous, results have no axis of actions, and are for the policy's own.
    """

    def __init__(self, record: PolicyRecord) -> None:
        self._record = record
        self._warned_of: set[str] = set()

    def act(self, obs: Any, mask: Any = None, risk: GivenRisk = None) -> Any:
        """The best legal action, in the environment's own action space. `risk` replaces the one used in training."""
        if (record := self._record).has_state:
            raise FractileError(
                f"A policy with {f'episode_risk = {record.episode_risk}' if record.episode_risk else 'memory'} depends "
                "on the episode so far. Play it with actor = policy.actor(), actor.reset() and "
                "actor.act(obs, reward=reward)."
            )
        stacks, batched = self._stacks(obs)
        numbers = record.choose(stacks, checked_mask(record.task, stacks, mask, batched), record.risk(risk))
        return record.task.actions.actions(numbers) if batched else record.task.actions.action(numbers[0])

    def q_values(self, obs: Any) -> Float[np.ndarray, "..."]:
        """Each action's expected discounted return."""
        return self._without_lone_action(self._call(self._record.functions.q_values, obs), -1)

    def quantiles(self, obs: Any, levels: Sequence[float], action: Any = None) -> Float[np.ndarray, "*batch level"]:
        """Each action's discounted return at the given levels, which lie between 0 and 1.

        A continuous `action` is played first in place of the policy's own. A batch needs one for each observation.
        It warns, once, where these are not the plain return's quantiles, or a level lies beyond the outermost atom.
        """
        taus, (stacks, batched), record = checked_levels(levels), self._stacks(obs), self._record
        if action is not None:
            if not record.task.is_continuous:
                raise FractileError("These actions are discrete, so quantiles has a row for each. Leave out action.")
            stacks = record.with_action(stacks, record.task.actions.numbers(action, len(stacks[0])))
        quantiles = self._without_lone_action(_warned_quantiles(record, stacks, taus, self._warned_of), 1)
        return quantiles if batched else quantiles[0]

    def variance(self, obs: Any, normalized: bool = False) -> Float[np.ndarray, "..."]:
        """The variance of each action's return. With `normalized`, it is divided by its mean over the actions."""
        variance = self._call(self._record.functions.variance, obs)
        if normalized and self._record.task.is_continuous:
            raise FractileError("normalized compares a list of actions, and these are continuous. Leave it out.")
        variance = np.array(normalized_variance(jnp.asarray(variance))) if normalized else variance
        return self._without_lone_action(variance, -1)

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

    def actor(self, risk: GivenRisk = None, *, episode_risk: str | None = None) -> "PolicyActor":
        """An object that plays one episode at a time, frame by frame.

        `episode_risk` is any level or goal of the kind that was trained. By default it is the run's own.
        """
        return PolicyActor(self._record.aimed(episode_risk), self._record.risk(risk))

    def _call(self, function: Callable[..., Any], obs: Any) -> np.ndarray:
        stacks, batched = self._stacks(obs)
        result = np.array(self._record.functions.compiled(function)(self._record.params, stacks))
        return result if batched else result[0]

    def _without_lone_action(self, results: np.ndarray, axis: int) -> np.ndarray:
        return results.squeeze(axis) if self._record.task.is_continuous else results

    def _stacks(self, obs: Any) -> tuple[Leaves, bool]:
        stacks, batched = checked_stacks(self._record.task, obs, self._record.run.frame_stack)
        return self._record.at_start(stacks), batched


def record_of(policy: Policy) -> PolicyRecord:
    """A policy's inside, for the library's own use."""
    if not isinstance(policy, Policy):
        raise FractileError(f"Give a policy, such as run.policy or fractile.load(folder), not {type(policy).__name__}.")
    return policy._record


def _warned_quantiles(record: PolicyRecord, stacks: Leaves, taus: np.ndarray, warned_of: set[str]) -> np.ndarray:
    quantiles, caveats = quantiles_with_caveats(record, stacks, taus)
    for topic in [topic for topic in caveats if topic not in warned_of]:
        warned_of.add(topic)
        warn(caveats[topic], stacklevel=3)
    return quantiles


class PolicyActor:
    """Plays one environment, and stacks its frames as training did. Call `reset` when an episode starts."""

    def __init__(self, record: PolicyRecord, risk: Risk) -> None:
        self._record, self._episodes = record, Episodes(record, risk, lanes=1)
        self._warned_of: set[str] = set()
        self.reset()

    def reset(self) -> None:
        self._steps, self._place, self._so_far = 0, 0, 0.0  # The reward so far is NaN once one was left out.

    def act(self, obs: Any, mask: Any = None, *, reward: float | None = None) -> Any:
        """`reward` is that of the step before. Memory, an episode's risk and `forecast` need it."""
        task, gamma = self._record.task, self._record.learner_settings.gamma
        frames, batched = checked_stacks(task, obs, frame_stack=1)
        if batched:
            raise FractileError(f"An actor takes one frame at a time, and this is {len(frames[0])} of them.")
        legal, newest = checked_mask(task, frames, mask, False), tuple(frame[:, 0] for frame in frames)
        earned = self._checked_reward(reward)
        tick = Tick.showing(newest, legal, np.array([not self._steps]), np.array([earned], np.float32))
        (action,) = self._episodes.act(tick)
        self._place = task.actions.places(action)
        self._steps, self._so_far = self._steps + 1, self._so_far + earned * gamma ** max(self._steps - 1, 0)
        return task.actions.action(action)

    def forecast(self, levels: Sequence[float]) -> Float[np.ndarray, " level"]:
        """Quantiles of the whole episode's return as of the last `act`: the reward so far, and what is predicted.

        Both are discounted by the run's gamma, from the episode's start.
        """
        if not self._steps or np.isnan(self._so_far):
            raise FractileError("A forecast follows act(obs), and needs reward= at each step after an episode's first.")
        rest = _warned_quantiles(self._record, self._episodes.state.stacks, checked_levels(levels), self._warned_of)
        return self._so_far + self._record.learner_settings.gamma ** (self._steps - 1) * rest[0, self._place]

    def _checked_reward(self, reward: Any) -> float:
        if reward is None:
            if self._steps and self._record.has_state:
                raise FractileError(
                    "This policy depends on the rewards so far. Give the last step's as act(obs, reward=reward), or "
                    "call reset() if an episode starts here."
                )
            return np.nan if self._steps else 0.0
        if np.size(reward) != 1:
            raise FractileError(f"reward must be one number, and this is {np.size(reward)} of them.")
        number = np.asarray(reward).item()
        earned = checked_number(
            "reward", int(number) if isinstance(number, bool) else number, float, Rule("", -1e30, 1e30)
        )
        if earned and not self._steps:
            raise FractileError(f"No step comes before an episode's first, so leave out its reward of {earned:g}.")
        return earned
