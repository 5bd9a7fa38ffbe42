"""Why logs cannot support an estimate, in words."""

from collections.abc import Iterator

import numpy as np

from fractile.offline.estimation.assumptions import lacks_the_past
from fractile.offline.estimation.doubly_robust import Fit
from fractile.offline.estimation.logs import Logs

_FEWEST_EPISODES, _FEWEST_CLUSTERS, _FEWEST_STEPS = 20, 5, 10
_MOST_UNSUPPORTED, _MOST_IN_A_GAP, _MOST_AT_ONE_STEP = 0.05, 0.005, 0.25
_FEWEST_EXTREMES = 3


def problems_of(fit: Fit) -> Iterator[str]:
    yield from _of_support(fit)
    yield from _of_logged_chances(fit)
    if lacks_the_past(fit):
        yield (
            "What follows a row depends on earlier steps, in a way that neither its columns nor their simple "
            "summaries hold. Add columns for that past."
        )
    squares = fit.values.errors**2
    if len(squares) >= 100 and squares.sum() ** 2 < _FEWEST_EXTREMES * (squares @ squares):
        reward = fit.logs.reward[fit.logs.followed[squares.argmax()] + 1]
        if squares.max() > 1e-4 * reward**2:
            yield (
                f"One or two extreme outcomes decide it, such as a step with a reward of {reward:.6g}. That is too "
                "few to tell how often they come. Correct them if they are slips, or log more."
            )


def problems_of_size(logs: Logs, is_a_sample: bool) -> Iterator[str]:
    episodes, clusters = int(logs.judged.sum()), logs.clusters
    unseen = "" if logs.judged.all() else " that the policy did not learn from"
    if episodes < _FEWEST_EPISODES:
        remedy = "No more of this length fit in memory, so split them." if is_a_sample else "Log more."
        yield f"It rests on {episodes} episodes{unseen}, and an interval needs {_FEWEST_EPISODES}. {remedy}"
    elif clusters < _FEWEST_CLUSTERS:
        yield (
            f"It rests on {clusters} clusters{unseen}, and an interval needs {_FEWEST_CLUSTERS}. For an estimate of "
            "just these, name the column with --adjust and not with --cluster."
        )


def _of_support(fit: Fit) -> Iterator[str]:
    """The positivity check. One unsupported step in each episode is enough, however long they are."""
    logs, (_, unsupported, in_a_gap) = fit.logs, fit.propensities
    by_age = np.bincount(logs.age[logs.steps], unsupported) / len(logs.starts)
    remedy = "so they do not show what would follow. Keep to the rows or dates where they do, or log some first."
    units = len(np.unique(logs.unit[logs.episode[logs.followed[logs.is_judged]]]))
    if unsupported.mean() > _MOST_UNSUPPORTED or in_a_gap.mean() > _MOST_IN_A_GAP:
        yield f"The logs almost never make {unsupported.mean():.1%} of the policy's choices, {remedy}"
    elif 2 * unsupported.sum() > np.sum(~logs.agrees):
        yield f"The logs almost never make the choices in which the policy differs from them, {remedy}"
    elif by_age.max() > _MOST_AT_ONE_STEP:
        yield f"The logs almost never make {by_age.max():.0%} of its choices at step {by_age.argmax() + 1}, {remedy}"
    elif units < min(_FEWEST_STEPS, len(np.unique(logs.unit[logs.judged])) / 4):
        yield f"Only {units} episodes or clusters make any of the policy's choices, {remedy}"


def _of_logged_chances(fit: Fit) -> Iterator[str]:
    """Checks logged propensities: for any policy, the inverse ones of its actions sum to the number of steps."""
    logs, ratios = fit.logs, fit.propensities.ratios
    if logs.propensity is not None and not fit.propensities.unsupported.mean() > _MOST_UNSUPPORTED:
        excess = np.bincount(logs.unit[logs.episode[logs.followed]], ratios, logs.unit.max() + 1)
        excess -= np.bincount(logs.unit[logs.episode[logs.steps]])
        if abs(excess.sum()) > max(4 * np.linalg.norm(excess), 0.05 * len(logs.steps)):
            yield (
                f"By the logged chances, the steps with the policy's actions stand for {ratios.sum():,.0f} steps, and "
                f"there are {len(logs.steps):,}. Check that --propensity is the chance of each row's own action, and "
                "that no rows were filtered out."
            )
