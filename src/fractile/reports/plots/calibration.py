"""Three views of predictions against what followed. Each gives the entries of its legend."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from fractile.reports.playing.forecasts import CHECKED_LEVELS
from fractile.reports.plots.curves import Entries
from fractile.reports.plots.style import BLUE, FAINT, MUTED, ORANGE
from fractile.reports.statistics.calibration import Calibration, at_level

_ENOUGH_STEPS = 60
_MAX_POINTS = 300
_MAX_DIVIDED_EPISODES = 20


def draw_episodes(axes: Axes, calibration: Calibration, label: str, mean_only: bool) -> Entries:
    """The first episodes, end to end."""
    ends = np.cumsum([len(returns) for returns in calibration.returns])
    ends = ends[: np.searchsorted(ends, _ENOUGH_STEPS) + 1]
    episodes, steps = calibration.episodes[: len(ends)], _spread(ends[-1])
    quantiles = np.concatenate([episode.quantiles for episode in episodes])[steps]
    values = np.concatenate([episode.values for episode in episodes])[steps]
    returns = np.concatenate(calibration.returns[: len(ends)])[steps]
    entries: Entries = [
        (axes.plot(steps, values, color=BLUE, linewidth=1.1, drawstyle="steps-mid")[0], "predicted mean")
    ]
    for low, high, alpha in [] if mean_only else [(0.25, 0.75, 0.3), (0.1, 0.9, 0.14)]:
        lower, upper = at_level(quantiles, low), at_level(quantiles, high)
        band = axes.fill_between(steps, lower, upper, color=BLUE, alpha=alpha, linewidth=0, step="mid")
        entries.append((band, f"{low:.0%} to {high:.0%}"))
    (followed,) = axes.plot(steps, returns, "o", color=ORANGE, markersize=2.4, markeredgewidth=0)
    if len(ends) <= _MAX_DIVIDED_EPISODES:
        axes.vlines(ends[:-1] - 0.5, 0, 1, transform=axes.get_xaxis_transform(), color=FAINT, linewidth=0.4, zorder=1)
    axes.set(
        xlabel="steps of the first episode" + (f" and {len(ends) - 1} more" if len(ends) > 1 else ""), ylabel=label
    )
    axes.grid(visible=False, axis="x")
    axes.locator_params(nbins=5)
    return [*entries, (followed, "what followed")]


def draw_values(axes: Axes, calibration: Calibration) -> Entries:
    returns, values, _ = calibration.checked()
    states = _spread(len(returns))
    (dots,) = axes.plot(values[states], returns[states], "o", color=BLUE, alpha=0.4, markersize=3.5, markeredgewidth=0)
    span = [min(values.min(), returns.min()), max(values.max(), returns.max())]
    (ideal,) = axes.plot(span, span, color=MUTED, linestyle="--", linewidth=0.9)
    axes.set(xlabel="predicted mean", ylabel="return that followed")
    axes.locator_params(nbins=5)
    return [(dots, "a state"), (ideal, "right on average")]


def draw_reliability(axes: Axes, calibration: Calibration) -> Entries:
    below, at_or_below = calibration.shares_below()
    (ideal,) = axes.plot([0, 1], [0, 1], color=MUTED, linestyle="--", linewidth=0.9)
    ties = axes.fill_between(CHECKED_LEVELS, below, at_or_below, color=BLUE, alpha=0.18, linewidth=0)
    (observed,) = axes.plot(CHECKED_LEVELS, (below + at_or_below) / 2, color=BLUE, marker="o", markersize=2.5)
    axes.set(xlabel="level of the predicted quantile", ylabel="returns below it", xlim=(0, 1), ylim=(-0.03, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
        axis.set_major_formatter(PercentFormatter(1))
    return [(observed, "observed"), (ties, "near-ties"), (ideal, "calibrated")]


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MAX_POINTS)).round().astype(int)
