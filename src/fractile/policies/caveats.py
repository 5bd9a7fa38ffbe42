"""Why a policy's quantiles may not be those of the plain return. Whatever shows quantiles says it from here."""

from collections.abc import Sequence

import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.config.building.risks import NARROWING_KAPPA, kappa_of
from fractile.errors import warn
from fractile.maths.risk import Risk
from fractile.networks.heads import CategoricalHead, QuantileHead, TableHead
from fractile.networks.implicit_heads import ProposedHead
from fractile.policies.forecaster import Forecaster
from fractile.policies.record import PolicyRecord
from fractile.timestep import Inputs

Caveats = dict[str, str]  # Sentences, by a label that is short enough for an axis.

_SLACK = 1e-4  # A level that is typed with four decimals counts as the atom's own.
_MAX_NAMED_LEVELS = 4
NOVEL = "novel"


class Warnings:
    """Warns of each topic once, at the user's line."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def give(self, caveats: Caveats, depth: int = 0) -> None:
        """`depth` counts the calls between the method that the user called and this one's caller."""
        for topic in [topic for topic in caveats if topic not in self._given]:
            self._given.add(topic)
            warn(caveats[topic], stacklevel=3 + depth)


def quantiles_with_caveats(
    policy: PolicyRecord, inputs: Inputs, levels: Sequence[float] | np.ndarray
) -> tuple[Float[np.ndarray, "batch action level"], Caveats]:
    taus, functions = np.asarray(levels, np.float32), policy.functions
    found = functions.compiled(functions.quantiles)(policy.params, inputs, policy.forecaster, taus)
    caveats = return_caveats(policy) | level_caveats(policy, taus.tolist(), np.asarray(found.outermost_levels))
    return np.array(found.values), caveats | novelty_caveats(
        found.novelty, "so its quantiles are the agent's own head's"
    )


def novelty_caveats(novelty: Float[Array, "batch action"], consequence: str) -> Caveats:
    if np.all(np.min(np.asarray(novelty), axis=1) < 0.5):
        return {}
    return {NOVEL: f"An observation lies far from all that the policy met in its own play, {consequence}."}


def limit_caveats(policy: PolicyRecord, risk: Risk) -> Caveats:
    if not policy.run.limits:
        return {}
    if risk != policy.risk():
        return {"limits": f"The policy's limits are not checked for the risk measure {risk}."}
    return {} if policy.check and policy.check.met else {"limits": policy.check_text()}


def source_caveats(policy: PolicyRecord) -> Caveats:
    """Why the head answers in place of a forecaster, unless the run was set up that way."""
    run = policy.run
    if policy.forecaster is not None:
        return {}
    if policy.level:
        why = f"The forecaster was fitted at the run's own episode_risk, and not at {policy.level}"
    elif run.forecast_steps:
        why = "A forecaster is fitted to a run's last policy when training ends, and this policy has none"
    elif run.is_offline and not run.env:
        why = "A run on logs alone has no play to fit a forecaster to"
    else:
        return {}
    return {"uncalibrated": f"{why}. So these predictions are the agent's own head's, unchecked against real play."}


def risk_caveats(policy: PolicyRecord, risk: Risk) -> Caveats:
    if risk == (own := policy.risk()):
        return {}
    return {"other risk": f"The predictions are for later actions chosen by {own}, as in training, and not by {risk}."}


def return_caveats(policy: PolicyRecord) -> Caveats:
    """What the head's return is, where the head answers."""
    if policy.forecaster is not None:
        return {}
    settings, final_kappa, caveats = policy.learner_settings, kappa_of(policy.head), {}
    if settings.critics:
        caveats["the critics' own"] = (
            "The predictions are the critics' own, which hold the entropy bonus and leave out the highest atoms."
        )
    if settings.clip_rewards:
        caveats["clipped rewards"] = (
            "The predictions are of rewards clipped to [-1, 1], as in training. Scores are not."
        )
    if settings.munchausen and not policy.has_own("target"):
        caveats["with Munchausen's bonus"] = (
            "The predictions include Munchausen's bonus, so even perfect ones differ from real returns."
        )
    if policy.kappa >= NARROWING_KAPPA:
        caveats["narrowed by kappa"] = (
            f"kappa = {final_kappa:g} narrows the learned spread. kappa = 0 learns true quantiles."
            if final_kappa >= NARROWING_KAPPA
            else f"This policy is from before kappa fell to {final_kappa:g}, so its spread is too narrow."
        )
    return caveats


def level_caveats(policy: PolicyRecord, levels: Sequence[float], outermost: Float[np.ndarray, "*batch 2"]) -> Caveats:
    """`outermost` has the levels of each distribution's lowest and highest atom."""
    head = None if isinstance(policy.forecaster, Forecaster) else policy.head
    lowest, highest = outermost[..., 0].max(), outermost[..., 1].min()
    if lowest == highest == 0.5 and not isinstance(head, QuantileHead | CategoricalHead):
        return {"the mean alone": "This agent learns the mean alone, so every level gives the mean."}
    beyond = [f"{level:g}" for level in levels if not lowest - _SLACK <= level <= highest + _SLACK]
    if not beyond:
        return {}
    named = ", ".join(beyond[:_MAX_NAMED_LEVELS]) + (" and more" if len(beyond) > _MAX_NAMED_LEVELS else "")
    subject = f"The level {named} lies" if len(beyond) == 1 else f"The levels {named} lie"
    remedy = " More quantiles reach further." if isinstance(head, TableHead | ProposedHead) else ""
    if isinstance(head, CategoricalHead) and head.ends is None:
        remedy = " A wider value_min and value_max would show it."
    return {
        "tails cut": f"{subject} beyond the outermost atoms, at {lowest:.3g} and {highest:.3g}. Such a level gets that "
        f"atom's value, and the true tail may be longer.{remedy}"
    }
