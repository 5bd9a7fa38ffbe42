"""`fractile.estimate`."""

from typing import TYPE_CHECKING, Any

from fractile.config.settings.fields import checked
from fractile.config.settings.flat import FIELDS
from fractile.errors import FractileError, import_extra, warn
from fractile.offline.estimation.result import Estimate, verdict
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.policies.rules import Rule

if TYPE_CHECKING:
    from fractile.offline.estimation.study import Study
    from fractile.offline.estimation.subjects import Subject


def estimate(
    policy: Any,
    dataset: str,
    *,
    against: Any = None,
    gamma: float | None = None,
    risk: GivenRisk = None,
    episode_risk: str | None = None,
) -> Estimate:
    """What a policy or a rule would return, from logs alone. It warns where they cannot support the answer.

    Args:
        policy: From `fractile.train` or `fractile.load`. Or a rule: a function from one observation, or one row as a
            dict, to an action.
        dataset: A local Minari dataset. It may be the one that the policy learned from.
        against: Another policy or rule, over which the gain is taken. By default it is over the logs.
        gamma: The discount. By default 1 where most logged episodes terminate, and else the policy's own.
        risk: A risk measure, in place of the one used in training.
        episode_risk: Another level or goal, for a policy that was trained with one of that kind.
    """
    study, subject, other = study_of(policy, dataset, against, gamma, risk, episode_risk)
    result = study.estimate(subject, other)
    if result.problems:
        warn(verdict(result), stacklevel=2)
    return result


def study_of(
    policy: Any,
    dataset: str,
    against: Any = None,
    gamma: float | None = None,
    risk: GivenRisk = None,
    episode_risk: str | None = None,
) -> "tuple[Study, Subject, Subject | None]":
    import_extra("sklearn", "data", "An estimate")
    from fractile.offline.estimation.study import Study
    from fractile.offline.estimation.subjects import ByRule, Subject, Trained

    def subject_of(given: Any, article: str, risk: GivenRisk = None, episode_risk: str | None = None) -> Subject:
        if isinstance(given, Policy):
            record = record_of(given).aimed(episode_risk)
            return Trained(record, record.risk(risk), f"{article} policy")
        if risk or episode_risk:
            raise FractileError("A rule chooses for itself, so it takes no risk measure. Read the estimate's cvar.")
        return ByRule(Rule(given), f"{article} rule")

    gamma = None if gamma is None else checked("gamma", gamma, FIELDS["gamma"])
    subject = subject_of(policy, "the", risk, episode_risk)
    is_alike = isinstance(policy, Policy) == isinstance(against, Policy)
    other = None if against is None else subject_of(against, "the other" if is_alike else "the")
    return Study(dataset, [subject, *filter(None, [other])], gamma), subject, other
