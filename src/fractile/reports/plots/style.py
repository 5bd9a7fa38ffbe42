"""The look that all the pictures share."""

import contextlib
from collections.abc import Iterator, Sequence

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from fractile.reports.plots.fonts import drawable, font_families

INK, MUTED, FAINT, GRID = "#1c2430", "#5b6675", "#a9b3c1", "#e8ebf0"
BLUE, ORANGE = "#2563c9", "#e0700b"
COLOURS = (BLUE, ORANGE, "#12906b", "#b9439b", "#7a57d1", "#d13438", "#1aa3c4", "#8a6a2f", "#86a012", "#39424e")
PANEL_INCHES = (3.9, 2.7)

_SETTINGS = {
    "text.parse_math": False,  # A user's name may hold dollar signs.
    "text.usetex": False,
    "text.color": INK,
    "font.size": 9,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": GRID,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.7,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
}


@contextlib.contextmanager
def styled_figure(width: float = PANEL_INCHES[0], height: float = PANEL_INCHES[1]) -> Iterator[Figure]:
    """A figure to draw on within the block. Pyplot never sees it, and the user's own settings are left alone."""
    with matplotlib.rc_context(_SETTINGS | {"font.family": font_families()}):  # type: ignore[arg-type]
        yield Figure((width, height), layout="constrained")


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]], columns: int = 1) -> None:
    """Below the axes. The labels are set afterwards, since Matplotlib may hide one that starts with an underscore."""
    handles = [handle for handle, _ in entries]
    legend = figure.legend(handles, ["-"] * len(handles), loc="outside lower left", ncols=columns, columnspacing=1.2)
    for text, (_, label) in zip(legend.get_texts(), entries):
        text.set_text(drawable(label))


def number_text(value: float) -> str:
    text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0:.{4 if abs(value) >= 10 else 3}g}"
    return text.replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
