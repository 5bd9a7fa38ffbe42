"""A policy that plays one episode at a time, and forecasts how it will end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from fractile.config.settings.fields import MAX_STEPS, Rule, checked_number
from fractile.errors import FractileError
from fractile.maths.risk import Risk
from fractile.policies.caveats import (
    Caveats,
    Warnings,
    level_caveats,
    limit_caveats,
    novelty_caveats,
    quantiles_with_caveats,
    risk_caveats,
    source_caveats,
)
from fractile.policies.forecaster import TO_THE_END, Forecaster
from fractile.policies.inputs import checked_levels, checked_mask, checked_stacks, mask_caveats
from fractile.policies.record import Episodes, PolicyRecord
from fractile.system.jax_process import RefusedAfterFork
from fractile.timestep import VectorStep

_REMEDY = "Run its training command again with a larger forecast_steps, which fits the forecaster anew."


class PolicyActor(RefusedAfterFork):
    """What `policy.actor()` returns. It plays one episode at a time, and stacks its frames as training did."""

    def __init__(self, record: PolicyRecord, risk: Risk) -> None:
        self._record, self._episodes = record, Episodes(record, risk, num_envs=1)
        self._risk, self._warnings = risk, Warnings()
        self.reset()

    def reset(self) -> None:
        """Starts an episode."""
        self._steps, self._so_far = 0, 0.0  # The reward so far is NaN once one was left out.

    def act(self, obs: Any, mask: Any = None, *, reward: float | None = None) -> Any:
        """The action. `reward` is that of the step before, which memory, an episode's risk and `forecast` need."""
        task = self._record.task
        frames, batched = checked_stacks(task, obs, frame_stack=1)
        if batched:
            raise FractileError(f"An actor takes one frame at a time, and this is {len(frames[0])} of them.")
        legal, newest = checked_mask(task, obs, frames, mask, False), tuple(frame[:, 0] for frame in frames)
        self._warnings.give(mask_caveats(task, legal) | limit_caveats(self._record, self._risk))
        earned = self._checked_reward(reward)
        step = VectorStep.showing(newest, legal, np.array([not self._steps]), np.array([earned], np.float32))
        self._action = self._episodes.act(step)
        self._steps, self._so_far = self._steps + 1, self._so_far + earned
        return task.actions.action(self._action[0])

    def forecast(self, levels: Sequence[float], steps: int | None = None) -> Float[np.ndarray, " level"]:
        """Quantiles of the episode's plain total as of the last `act`: the reward so far, and what is to come.

        With `steps`, of the plain sum of the next so many rewards, from the last `act`'s on. Neither is discounted.
        """
        taus, record = checked_levels(levels).astype(np.float32), self._record
        steps = None if steps is None else checked_number("steps", steps, int, Rule("", 1, MAX_STEPS))
        if not self._steps or (steps is None and np.isnan(self._so_far)):
            raise FractileError("A forecast follows act(obs), and needs reward= at each step after an episode's first.")
        if isinstance(record.forecaster, Forecaster):
            rest, caveats = self._fitted(record.forecaster, taus, steps)
        else:
            rest, caveats = self._discounted(taus, steps)
        self._warnings.give(caveats | risk_caveats(record, self._risk))
        return rest if steps else self._so_far + rest

    def _fitted(self, forecaster: Forecaster, taus: np.ndarray, steps: int | None) -> tuple[np.ndarray, Caveats]:
        record, play, longest = self._record, forecaster.play, int(np.max(np.asarray(forecaster.encoding.remaining)))
        if not play.has_ends and (steps is None or steps > longest):
            raise FractileError(
                f"No episode ended in the {int(play.steps):,} steps that the forecaster was fitted to, so it knows "
                f"only sums of up to {longest:,} rewards. Ask for one, as forecast(levels, steps={min(30, longest)}). "
                f"To see further: {_REMEDY}"
            )
        view = record.view(self._episodes.inputs, self._action)
        time = np.array([self._steps - 1], np.int32), np.array([steps or TO_THE_END], np.float32)
        found = record.functions.compiled(record.functions.summed_quantiles)(view, forecaster, *time, taus)
        caveats = level_caveats(record, taus.tolist(), np.asarray(found.outermost_levels))
        return np.array(found.values, float)[0, 0], caveats | novelty_caveats(
            found.novelty, "so its forecast is a guess"
        )

    def _discounted(self, taus: np.ndarray, steps: int | None) -> tuple[np.ndarray, Caveats]:
        """With no forecaster, the discounted return to come is all that is known."""
        record, gamma = self._record, self._record.learner_settings.gamma
        if steps:
            raise FractileError(f"A sum of the next rewards needs a forecaster, and this policy has none. {_REMEDY}")
        rest, caveats = quantiles_with_caveats(record, self._episodes.inputs, taus)
        if gamma < 1:
            caveats["discounted"] = (
                f"This policy has no forecaster of totals, so the rewards to come are discounted by gamma = {gamma:g}, "
                "and the forecast is not the episode's plain total."
            )
        return rest[0, record.task.actions.places(self._action[0])], source_caveats(record) | caveats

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
