"""What caution costs: real returns with their tail shaded, and the mean against the risk."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from fractile.config.settings.risk import EpisodeRisk
from fractile.reports.plots.style import BLUE, INK, MUTED, ORANGE, number_text
from fractile.training.evaluation.objective import Returns, Statistic, objective_of

_BINS = 40


def measure_text(risk: EpisodeRisk) -> str:
    return f"CVaR at {100 * risk.level:g}%" if risk.name == "cvar" else f"Chance of {number_text(risk.level)} or more"


def bin_edges(samples: Sequence[Returns]) -> np.ndarray:
    """Where returns fall on a lattice, each bin holds as many of its points as the next."""
    values = np.unique(np.concatenate(samples).astype(np.float32)).astype(float)
    span, gap = np.ptp(values) or 1, np.diff(values).min(initial=np.ptp(values) or 1)
    width = gap * np.ceil(span / _BINS / gap)
    return values[0] - gap / 2 + width * np.arange(int((span + gap / 2) / width) + 2)


def draw_returns(axes: Axes, returns: Returns, risk: EpisodeRisk, edges: np.ndarray) -> None:
    """The shaded episodes are the worst share, or those that miss the goal."""
    ordered, value = np.sort(returns), objective_of(returns, risk).value
    tail = round(len(ordered) * (risk.level if risk.name == "cvar" else 1 - value))
    for part, colour in ((ordered, BLUE), (ordered[:tail], ORANGE)):
        axes.stairs(100 * np.histogram(part, edges)[0] / len(ordered), edges, fill=True, color=colour)
    axes.axvline(ordered.mean(), color=INK, linewidth=1)
    axes.axvline(value if risk.name == "cvar" else risk.level, color=ORANGE, linewidth=1, linestyle="--")
    axes.set_title(f"Mean {number_text(ordered.mean())}. {measure_text(risk)}: {number_text(value)}", size=9)
    axes.set(xlabel="return", ylabel="% of episodes")


def draw_frontier(axes: Axes, points: Sequence[tuple[str, Statistic, Statistic]], colour: str) -> None:
    """Each point is a label, its risk and its mean."""
    (x, *x_ends), (y, *y_ends) = (np.array([point[index] for point in points]).T for index in (1, 2))
    axes.errorbar(x, y, np.abs(y_ends - y), np.abs(x_ends - x), "o-", color=colour, markersize=4, elinewidth=0.6)
    for label, risk, mean in points:
        axes.annotate(label, (risk.value, mean.value), (4, 4), textcoords="offset points", size=7, color=MUTED)
