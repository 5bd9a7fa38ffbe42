"""Metrics of the log, over steps or time."""

from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from fractile.reports.plots.style import COLOURS, MUTED
from fractile.reports.reading.baselines import Baseline
from fractile.reports.statistics.curves import Curve, Line

BY = {"steps": "step", "time": "elapsed_seconds"}
_TIME_UNITS = {"hours": 3_600, "minutes": 60, "seconds": 1}
_LETTER_GAP = 0.055  # As a share of the axes' height.

Entries = list[tuple[Artist, str]]


def draw_curves(axes: Axes, lines: Sequence[Line], metric: str, by: str = "steps") -> Entries:
    """Gives the legend's entries. There are none if no line has the metric. A line's place decides its colour."""
    curves = [
        (line, line.colour or colour, curve)
        for line, colour in zip(lines, COLOURS)
        if (curve := line.curve(metric, BY[by]))
    ]
    if not curves:
        return []
    end = max(curve.x[-1] for _, _, curve in curves)
    name, unit = "steps", 1
    if by == "time":
        name, unit = next((name, unit) for name, unit in _TIME_UNITS.items() if end >= 3 * unit or unit == 1)
    else:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    entries = [(_draw(axes, curve._replace(x=curve.x / unit), colour), line.label) for line, colour, curve in curves]
    axes.set(xlabel=name, xlim=(0, 1.02 * end / unit or 1))
    axes.locator_params(nbins=5)
    return entries


def _draw(axes: Axes, curve: Curve, colour: str) -> Artist:
    if (curve.high > curve.low).any():
        axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.16, linewidth=0)
        if len(curve.x) == 1:
            axes.vlines(curve.x, curve.low, curve.high, color=colour, alpha=0.3, linewidth=5)
    dots = {"marker": "o", "markersize": 3} if len(curve.x) <= 12 else {}
    if not curve.whole.all():
        axes.plot(curve.x, curve.middle, color=colour, linestyle=":", linewidth=1.3, **dots)  # type: ignore[arg-type]
    return axes.plot(curve.x, np.where(curve.whole, curve.middle, np.nan), color=colour, **dots)[0]  # type: ignore[arg-type]


def draw_baselines(axes: Axes, baselines: Sequence[Baseline], metric: str) -> Entries:
    """Over curves by steps. Each is lettered by its place in `baselines`, and a curve ends where the runs do."""
    entries: Entries = []
    end, heights = axes.get_xlim()[1], {}
    for letter, baseline in zip(ascii_uppercase, baselines):
        if not baseline.belongs_with(metric):
            continue
        if len(baseline.scores) > 1 and baseline.steps[0] < end:
            x = np.append(baseline.steps[baseline.steps < end], min(end, baseline.steps[-1]))
            y, dashes = np.interp(x, baseline.steps, baseline.scores), "-"
        else:
            x, y, dashes = np.array([0, end]), baseline.scores[[-1, -1]], "--"
        (line,) = axes.plot(x, y, color=MUTED, linewidth=0.8, linestyle=dashes, alpha=0.8, zorder=1.8)
        entries.append((line, f"{letter}: {baseline.label}"))
        heights[letter] = y[-1]
    _draw_letters(axes, heights)
    return entries


def _draw_letters(axes: Axes, heights: dict[str, float]) -> None:
    """Beside the axes. Letters that would overlap share a row, highest first."""
    low, high = axes.get_ylim()
    rows: dict[float, str] = {}
    for letter in sorted(heights, key=heights.__getitem__, reverse=True):
        share = (heights[letter] - low) / (high - low)
        row = next((row for row in rows if row - share < _LETTER_GAP), share)
        rows[row] = f"{rows.get(row, '')} {letter}".strip()
    for share, letters in rows.items():
        axes.text(1.01, share, letters, transform=axes.transAxes, va="center", color=MUTED, size=8)
