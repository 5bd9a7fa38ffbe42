"""Each action's return distribution at one state, with its value and spread. A video draws the same, many times."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from fractile.reports.playing.forecasts import StateForecast
from fractile.reports.plots.fonts import drawable
from fractile.reports.plots.style import BLUE, FAINT, GRID, INK, MUTED, ORANGE, number_text

_CELLS = 160
_FLOOR, _PEAK = 0.36, 0.8  # Of a row, which is 1 high and counts downwards from its middle.


def chart_height(state: StateForecast) -> float:
    """In inches."""
    return 1.0 + float(np.interp(len(state.names), [1, 6, 18], [0.7, 2.0, 4.0]))


class DistributionChart:
    """A row for each action. The scales fit all the states, so that they stay still as `show` goes through them."""

    def __init__(self, figure: Figure, states: Sequence[StateForecast], label: str) -> None:
        first = states[0]
        self._rows = rows = np.arange(len(first.names))
        widths = [2.7, 1] if first.mean_only else [2.9, 1, 1]
        self._main, *sides = figure.subplots(1, len(widths), width_ratios=widths)
        if not first.mean_only:
            sides.append(sides[-1].inset_axes((1.1, 0, 1, 1)))
        titles = ["value", "variance", "std"] if first.scores is None else ["score", "value", "std"]
        for axes, title in zip([self._main, *sides], ["mean" if first.mean_only else "distribution", *titles]):
            axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=[])
            axes.set_title(title, color=MUTED, size=9)
            axes.spines["left"].set_visible(False)

        low, high = _limits([part[one.legal] for one in states for part in (one.quantiles, one.values)])
        self._edges = np.linspace(low, high, _CELLS + 1)
        self._main.set(xlim=(low, high), xlabel=label)
        self._main.locator_params(axis="x", nbins=4)
        self._main.hlines(rows + _FLOOR, low, high, color=GRID, linewidth=0.8, zorder=0.8)
        self._ridges, self._means = PolyCollection([], linewidths=1), LineCollection([], linewidths=1.4)
        self._main.add_collection(self._ridges)
        self._main.add_collection(self._means)
        # The layout is made for the widest that a name can be.
        widest = drawable(max((name for state in states for name in state.names), key=len), 24)
        beside = self._main.get_yaxis_transform()
        self._names = [
            self._main.text(-0.03, row, f"▸ {widest}", transform=beside, ha="right", va="center") for row in rows
        ]
        numbers = np.concatenate([_columns(state)[:, state.legal] for state in states], axis=1)
        self._bars = [_Bars(axes, len(rows), column) for axes, column in zip(sides, numbers)]

    def show(self, state: StateForecast) -> list[Artist]:
        """Gives the artists that depend on the state."""
        rows, legal = self._rows[state.legal], state.legal
        colours = [ORANGE if row == state.chosen else BLUE for row in rows]
        if not state.mean_only:
            self._ridges.set_verts([self._ridge(row, state.quantiles[row]) for row in rows])
            self._ridges.set(facecolor=[to_rgba(colour, 0.3) for colour in colours], edgecolor=colours)
        tick = 0.6 if state.mean_only else 0.3
        self._means.set_segments(
            [[(x, row + _FLOOR), (x, row + _FLOOR - tick)] for row, x in zip(rows, state.values[legal])]
        )
        self._means.set(color=colours if state.mean_only else INK, linewidth=3 if state.mean_only else 1.2)
        for row, (text, name) in enumerate(zip(self._names, state.names)):
            chosen = row == state.chosen
            text.set(text="▸ " * chosen + drawable(name, 24), color=ORANGE if chosen else INK if legal[row] else FAINT)
        bars = [bars.show(numbers, legal, colours) for bars, numbers in zip(self._bars, _columns(state))]
        return [self._ridges, self._means, *self._names, *(artist for artists in bars for artist in artists)]

    def _ridge(self, row: int, quantiles: Float[np.ndarray, " level"]) -> Float[np.ndarray, "corner 2"]:
        """The slope of the distribution function, smoothed, and scaled to the row's height."""
        width = self._edges[1] - self._edges[0]
        lower, upper = np.quantile(quantiles, [0.25, 0.75])
        blur = np.clip(0.15 * (upper - lower) / width, 1.2, 4)
        below = np.interp(self._edges, quantiles, np.linspace(0, 1, len(quantiles)))
        density = gaussian_filter1d(np.diff(below), blur, mode="constant")
        seen = np.flatnonzero(density > 0.002 * density.max())
        cells = slice(seen[0], seen[-1] + 1)
        x, y = (self._edges[:-1] + width / 2)[cells], density[cells] / density.max()
        return np.column_stack([np.r_[x[0], x, x[-1]], row + _FLOOR - _PEAK * np.r_[0, y, 0]])


def _columns(state: StateForecast) -> Float[np.ndarray, "3 row"]:
    first = [state.values, state.variances] if state.scores is None else [state.scores, state.values]
    return np.stack([*first, np.sqrt(state.variances)])


class _Bars:
    """Bars from zero, with the number above each, since actions often differ by too little to see."""

    def __init__(self, axes: Axes, rows: int, numbers: Float[np.ndarray, " number"]) -> None:
        low, high = min(numbers.min(), 0), max(numbers.max(), 0)
        margin = 0.03 * (high - low) or 1
        axes.set(xlim=(low - margin, high + margin), xticks=[0], xticklabels=["0"])
        self._bars, place = PolyCollection([], linewidths=0), axes.get_yaxis_transform()
        axes.add_collection(self._bars)
        self._texts = [axes.text(0.05, row + 0.1, "", transform=place, size=8, va="bottom") for row in range(rows)]

    def show(self, numbers: Float[np.ndarray, " row"], legal: np.ndarray, colours: list[str]) -> list[Artist]:
        top = 0.14
        self._bars.set_verts(
            [
                [(0, row + top), (numbers[row], row + top), (numbers[row], row + _FLOOR), (0, row + _FLOOR)]
                for row in np.flatnonzero(legal)
            ]
        )
        self._bars.set_facecolor(colours)
        for text, number, allowed in zip(self._texts, numbers, legal):
            text.set(text=number_text(number) if allowed else "illegal", color=INK if allowed else FAINT)
        return [self._bars, *self._texts]


def _limits(arrays: Sequence[np.ndarray]) -> tuple[float, float]:
    low, high = float(min(array.min() for array in arrays)), float(max(array.max() for array in arrays))
    margin = max(0.08 * (high - low), 1e-3 * abs(high)) or 1
    return low - margin, high + margin


def draw_fractions(axes: Axes, state: StateForecast, label: str) -> None:
    """The chosen action's quantile function, as the staircase whose steps FQF proposed."""
    values, widths = state.chosen_atoms
    edges = np.r_[0, np.cumsum(widths)]
    axes.use_sticky_edges = False
    axes.vlines(edges[1:-1], 0, 1, transform=axes.get_xaxis_transform(), color=FAINT, linewidth=0.6, zorder=1)
    axes.stairs(values, edges, baseline=None, color=ORANGE, linewidth=1.8, zorder=2)
    axes.set(xlim=(0, 1), xlabel="level", ylabel=label)
    axes.grid(visible=False, axis="x")
    axes.locator_params(nbins=5)
