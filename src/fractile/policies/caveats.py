"""Why a policy's quantiles may not be those of the plain return. Whatever shows quantiles says it from here."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fractile.building.risks import NARROWING_KAPPA, kappa_of
from fractile.networks.heads import CategoricalHead, QuantileHead, TableHead
from fractile.networks.implicit_heads import ProposedHead
from fractile.policies.record import PolicyRecord
from fractile.timestep import Leaves

Caveats = dict[str, str]  # Sentences, by a label that is short enough for an axis.

_SLACK = 1e-4  # A level that is typed with four decimals counts as the atom's own.
_MAX_NAMED_LEVELS = 4


def quantiles_with_caveats(
    policy: PolicyRecord, stacks: Leaves, levels: Sequence[float] | np.ndarray
) -> tuple[Float[np.ndarray, "batch action level"], Caveats]:
    taus, functions = np.asarray(levels, np.float32), policy.functions
    quantiles, outermost = functions.compiled(functions.quantiles_and_reach)(policy.params, stacks, taus)
    return np.array(quantiles), return_caveats(policy) | level_caveats(policy, taus.tolist(), np.asarray(outermost))


def return_caveats(policy: PolicyRecord) -> Caveats:
    settings, final_kappa, caveats = policy.learner_settings, kappa_of(policy.head), {}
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
    head = policy.head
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
