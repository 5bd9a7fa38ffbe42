"""A trained network, as users call it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fractile.config.building.terms import build_metric
from fractile.errors import FractileError, Location, users_path
from fractile.maths.choice import normalized_variance
from fractile.maths.metrics import Pairs
from fractile.maths.risk import Risk
from fractile.policies.actor import PolicyActor
from fractile.policies.calibration import CalibrationSummary, calibration_of
from fractile.policies.caveats import Warnings, limit_caveats, quantiles_with_caveats, source_caveats
from fractile.policies.inputs import checked_levels, checked_mask, checked_stacks, mask_caveats
from fractile.policies.limit_check import LimitCheck
from fractile.policies.policy_file import write_policy
from fractile.policies.record import PolicyRecord
from fractile.system.jax_process import RefusedAfterFork
from fractile.timestep import Inputs

GivenRisk = str | Callable[[np.ndarray], Any] | Risk | None  # A name, a function of the level, or an object.


class Policy(RefusedAfterFork):
    """A deterministic policy. Get one from `fractile.train` or `fractile.load`.

    Methods take one observation as the environment gives it, or a batch of them. Where frames are stacked they take
    the stack, with the frames on the first axis; `actor()` does the stacking. Results list the actions in the action
    space's order. A policy with memory or an episode's risk acts through `actor()` alone, and its other methods
    describe an episode's first step. One that learned from a table takes a row or a DataFrame, by the columns' names.
    Where actions are continuous, results have no axis of actions, and are for the policy's own.
    """

    def __init__(self, record: PolicyRecord) -> None:
        self._record, self._warnings = record, Warnings()

    @property
    def calibration(self) -> CalibrationSummary | None:
        """How often the forecaster's 90% intervals held on held-out play. None where none was fitted."""
        return calibration_of(self._record.forecaster)

    @property
    def limits(self) -> LimitCheck | None:
        """The check of its limits: `met`, `episodes`, `mean_return`, and `costs` as {key: (mean, low, high)}.

        None for a policy without limits, or one that was never played for them.
        """
        return self._record.check

    def act(self, obs: Any, mask: Any = None, risk: GivenRisk = None) -> Any:
        """The best legal action, in the environment's own action space. `risk` replaces the one used in training."""
        if (record := self._record).has_state:
            raise FractileError(
                f"A policy with {f'episode_risk = {record.episode_risk}' if record.episode_risk else 'memory'} depends "
                "on the episode so far. Play it with actor = policy.actor(), actor.reset() and "
                "actor.act(obs, reward=reward)."
            )
        stacks, batched = checked_stacks(record.task, obs, record.run.frame_stack)
        legal = checked_mask(record.task, obs, stacks, mask, batched)
        self._warnings.give(mask_caveats(record.task, legal) | limit_caveats(record, measure := record.risk(risk)))
        numbers = record.choose(stacks, legal, measure)
        return record.task.actions.actions(numbers) if batched else record.task.actions.action(numbers[0])

    def q_values(self, obs: Any) -> Float[np.ndarray, "..."]:
        """Each action's expected discounted return.

        For discrete actions it is the value that the agent acts on, which `clip_rewards` and `munchausen` change.
        """
        return self._without_lone_action(self._call(self._record.functions.q_values, obs, self._record.forecaster), -1)

    def quantiles(
        self, obs: Any, levels: Sequence[float], action: Any = None, *, calibrated: bool = True
    ) -> Float[np.ndarray, "*batch level"]:
        """Each action's discounted return at the given levels, which lie between 0 and 1.

        They come from the forecaster that was fitted to the policy's own play, or with `calibrated=False` from the
        agent's own head. A continuous `action` is played first in place of the policy's own. A batch needs one for each
        observation. It warns, once, where there is a reason not to take them at their word.
        """
        taus, (inputs, batched), record = checked_levels(levels), self._inputs(obs), self._answering(calibrated)
        if action is not None:
            if not record.task.is_factored:
                raise FractileError("These actions are discrete, so quantiles has a row for each. Leave out action.")
            inputs = inputs._replace(action=record.task.actions.numbers(action, len(inputs.obs[0])))
        quantiles, caveats = quantiles_with_caveats(record, inputs, taus)
        self._warnings.give(caveats)
        quantiles = self._without_lone_action(quantiles, 1)
        return quantiles if batched else quantiles[0]

    def variance(self, obs: Any, normalized: bool = False, *, calibrated: bool = True) -> Float[np.ndarray, "..."]:
        """The variance of what `quantiles` describes. With `normalized`, it is divided by its mean over the actions."""
        variance = self._call(self._record.functions.variance, obs, self._answering(calibrated).forecaster)
        if normalized and self._record.task.is_factored:
            raise FractileError("normalized compares a list of actions, and these are too many to list. Leave it out.")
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

    def actor(self, risk: GivenRisk = None, *, episode_risk: str | None = None) -> PolicyActor:
        """An object that plays one episode at a time, frame by frame.

        `episode_risk` is any level or goal of the kind that was trained. By default it is the run's own.
        """
        return PolicyActor(self._record.aimed(episode_risk), self._record.risk(risk))

    def save(self, path: Location) -> None:
        """Writes the policy and its forecaster as one file, which `fractile.load` opens without running code."""
        write_policy(self._record, users_path(path, "A policy's file"))

    def _answering(self, calibrated: bool) -> PolicyRecord:
        if not calibrated:
            return self._record.uncalibrated()
        self._warnings.give(source_caveats(self._record), depth=1)
        return self._record

    def _call(self, function: Callable[..., Any], obs: Any, *others: Any) -> np.ndarray:
        inputs, batched = self._inputs(obs)
        result = np.array(self._record.functions.compiled(function)(self._record.params, inputs, *others))
        return result if batched else result[0]

    def _without_lone_action(self, results: np.ndarray, axis: int) -> np.ndarray:
        return results.squeeze(axis) if self._record.task.is_factored else results

    def _inputs(self, obs: Any) -> tuple[Inputs, bool]:
        """A factored action's forecast is of the policy's own, which keeps to any mask within the observation."""
        task = self._record.task
        stacks, batched = checked_stacks(task, obs, self._record.run.frame_stack)
        mask = (
            task.legal(tuple(stack[:, -1] for stack in stacks), None, (len(stacks[0]),)) if task.is_factored else None
        )
        return self._record.at_start(stacks, mask), batched


def record_of(policy: Policy) -> PolicyRecord:
    """A policy's record, for the library's own use."""
    if not isinstance(policy, Policy):
        raise FractileError(f"Give a policy, such as run.policy or fractile.load(folder), not {type(policy).__name__}.")
    return policy._record
