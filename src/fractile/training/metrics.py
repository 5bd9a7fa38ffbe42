"""From what the agent measured to a row of the log, and what the rows say of the run."""

from collections.abc import Mapping, Sequence

import numpy as np

from fractile.agents.faults import fault_error
from fractile.config.settings.limits import Limit
from fractile.training.evaluation.objective import Statistic, mean_of
from fractile.training.evaluation.result import Evaluation
from fractile.training.storage.logs import Row

_MAX_LOGGED_ACTIONS = 32


def probe_metrics(measured: Mapping[str, np.ndarray], step: int) -> tuple[Row, dict[str, np.ndarray]]:
    """The means, and the samples of what is measured for each action."""
    row, histograms = {}, {}
    for name, values in sorted(measured.items()):
        if not np.isfinite(values).all():
            raise fault_error("diverged", step)
        if values.ndim == 1:
            row[name] = float(values.mean())
            continue
        histograms[name] = values.ravel()
        per_action = values.mean(axis=(0, 1))[:_MAX_LOGGED_ACTIONS].tolist()
        row |= {f"{name}/mean": float(values.mean())}
        row |= {f"{name}/action_{action}": value for action, value in enumerate(per_action)}
    return row, histograms


def evaluation_metrics(result: Evaluation, limits: Sequence[Limit] = ()) -> Row:
    estimates = {"return": mean_of(result.returns)} | ({"objective": result.objective} if result.objective else {})
    estimates |= {f"cost/{key}": Statistic(*cost) for key, cost in result.limits.items()}
    figures = {name + end: value for name, own in estimates.items() for end, value in zip(("", "_low", "_high"), own)}
    figures |= {f"cost/{limit.key}_bound": limit.bound for limit in limits}
    figures |= {"episodes": len(result.returns)} if limits else {}
    figures |= {"cut_short": result.cut_short} if result.cut_short else {}
    figures |= {"reward_per_step": result.reward_per_step} if result.cut_short == len(result.returns) else {}
    return {f"eval/{name}": value for name, value in (figures | result.info_means()).items() if np.isfinite(value)}


def still_improving(rows: Sequence[Row]) -> bool:
    """Whether the training return rose, over the run's last fifth, by a twentieth of its whole range or more."""
    returns = np.array([row["train/return"] for row in rows if "train/return" in row])
    if any("eval/objective" in row for row in rows):  # Such a run does not maximise the mean.
        return False
    if (tenth := len(returns) // 10) < 2:  # Long episodes end together, which leaves too few rows to tell the noise.
        rises = np.diff(returns[-3:])
        return bool(len(rises) == 2 and rises.min() > 0 and rises.sum() > 0.05 * np.ptp(returns))
    last, before = returns[-tenth:], returns[-3 * tenth : -2 * tenth]
    noise = np.sqrt((last.var(ddof=1) + before.var(ddof=1)) / tenth)
    return bool(last.mean() - before.mean() > max(0.05 * np.ptp(returns), 2 * noise))
