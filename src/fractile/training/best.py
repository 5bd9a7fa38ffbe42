"""Which evaluated policy is a learner's best.

The maximum of many noisy scores is biased upwards. So a logged score only makes a policy a candidate. Candidates then
play the same further episodes, and those alone decide. Only where no more can be afforded than were logged does a
clear lead in the log suffice.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fractile.config.settings.run import RunSettings
from fractile.policies.record import PolicyRecord
from fractile.training.evaluation.objective import mean_of
from fractile.training.evaluation.result import Evaluation, judged, limit_check

_MOST_EPISODES = 10  # As a multiple of eval_episodes.
_LEAST_STEPS = 500


@dataclass(frozen=True)
class Best:
    policy: PolicyRecord
    score: float
    episodes: int = 0  # The further episodes behind `score`. 0: it is still the logged score.
    max_steps: int = 0  # The step limit of those episodes.

    @classmethod
    def of(cls, policy: PolicyRecord, result: Evaluation, episodes: int, max_steps: int) -> "Best":
        policy = replace(policy, check=limit_check(policy, result)) if result.limits else policy
        return cls(policy, judged(result).value, episodes, max_steps)

    @property
    def excess(self) -> float:
        """How far it is beyond its limits. That counts before the score."""
        return self.policy.check.excess if self.policy.check else 0

    def to_json(self) -> dict[str, float]:
        return {"step": self.policy.step, "return": self.score, "episodes": self.episodes, "max_steps": self.max_steps}


def further_episodes(logged: Evaluation, run: RunSettings, max_steps: int) -> float:
    """How many a candidate should play: up to half of the steps between two evaluations."""
    affordable = max(_LEAST_STEPS, run.eval_period_steps // 2) / max(1, float(np.mean(logged.lengths)))
    most = max(_MOST_EPISODES * run.eval_episodes, len(logged.returns))
    return run.eval_episodes if max_steps < run.eval_max_steps else min(affordable, most)


def better_of(
    holder: Best | None,
    policy: PolicyRecord,
    logged: Evaluation,
    episodes: int,
    max_steps: int,
    play: Callable[[PolicyRecord, int], Evaluation],
) -> Best:
    """`play` gives a policy's score on the first so many of the further episodes. A tie goes to the later policy."""
    is_brief = episodes <= len(logged.returns) and not logged.limits
    if holder is None or (is_brief and holder.max_steps == max_steps and judged(logged).low > holder.score):
        return Best.of(policy, logged, 0, max_steps)
    if not holder.episodes or holder.max_steps != max_steps:
        holder = Best.of(holder.policy, play(holder.policy, episodes), episodes, max_steps)
    if judged(logged).high < holder.score and not holder.excess:
        return holder
    challenger = Best.of(policy, play(policy, episodes), episodes, max_steps)
    return challenger if (-challenger.excess, challenger.score) >= (-holder.excess, holder.score) else holder


def shortfall(latest: PolicyRecord, best: PolicyRecord, play: Callable[[PolicyRecord], Evaluation | None]) -> str:
    """A sentence, if the best policy clearly wins on episodes that had no part in choosing it.

    Where the two are alike within the noise, the latest has learned from more, so it is the better bet.
    """
    if (early := play(best)) is None or (late := play(latest)) is None:
        return ""
    first, second = judged(early), judged(late)
    if early.objective:
        is_clear = first.value - second.value > np.hypot(first.value - first.low, second.high - second.value)
    else:
        is_clear = mean_of(early.returns - late.returns).low > 0
    return bool(is_clear) * (
        f"The run's policy is that of step {best.step:,}. It scored {first.value:.6g} on {len(early.returns):,} fresh "
        f"episodes, and the latest {second.value:.6g}."
    )
