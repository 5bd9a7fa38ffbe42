"""Why a policy's quantiles may not be those of the plain return. Whatever shows quantiles says it from here."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fractile.networks.network import Architecture
from fractile.settings.learner import LearnerSettings
from fractile.settings.risk import understates_spread

Caveats = dict[str, str]  # Sentences, by a label that is short enough for an axis.

_SLACK = 1e-4  # A level that is typed with four decimals counts as the atom's own.
_MAX_NAMED_LEVELS = 4


def return_caveats(settings: LearnerSettings, kappa: float) -> Caveats:
    """`kappa` is the threshold that the policy last learned with."""
    caveats = {}
    if settings.clip_rewards:
        caveats["clipped rewards"] = (
            "The predictions are of rewards clipped to [-1, 1], as in training. Scores are not."
        )
    if settings.munchausen:
        caveats["with Munchausen's bonus"] = (
            "The predictions include Munchausen's bonus, so even perfect ones differ from real returns."
        )
    if understates_spread(settings.head, kappa):
        caveats["narrowed by kappa"] = (
            f"kappa = {settings.kappa:g} narrows the learned spread. kappa = 0 learns true quantiles."
            if understates_spread(settings.head, settings.kappa)
            else f"This policy is from before kappa fell to {settings.kappa:g}, so its spread is too narrow."
        )
    return caveats


def level_caveats(
    architecture: Architecture, levels: Sequence[float], outermost: Float[np.ndarray, "*batch 2"]
) -> Caveats:
    """`outermost` has the levels of each distribution's lowest and highest atom."""
    head = architecture.settings.head if architecture.head is None else None
    lowest, highest = outermost[..., 0].max(), outermost[..., 1].min()
    if lowest == highest == 0.5 and head in ("scalar", None):
        return {"the mean alone": "This agent learns the mean alone, so every level gives the mean."}
    beyond = [f"{level:g}" for level in levels if not lowest - _SLACK <= level <= highest + _SLACK]
    if not beyond:
        return {}
    named = ", ".join(beyond[:_MAX_NAMED_LEVELS]) + (" and more" if len(beyond) > _MAX_NAMED_LEVELS else "")
    subject = f"The level {named} lies" if len(beyond) == 1 else f"The levels {named} lie"
    remedy = " More quantiles reach further." if head in ("table", "proposed") else ""
    if head == "categorical" and not architecture.settings.adaptive_grid:
        remedy = " A wider value_min and value_max would show it."
    return {
        "tails cut": f"{subject} beyond the outermost atoms, at {lowest:.3g} and {highest:.3g}. Such a level gets that "
        f"atom's value, and the true tail may be longer.{remedy}"
    }
