"""Pictures inside the page. Each is a small image of its own, so that they can be laid out for any width."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from fractile.reports.plots.curves import draw_baselines, draw_curves
from fractile.reports.plots.style import styled_figure
from fractile.reports.reading.baselines import Baseline
from fractile.reports.statistics.curves import Line


class Panel(NamedTuple):
    title: str
    image: str
    caption: str = ""


def curve_panel(
    title: str,
    lines: Sequence[Line],
    metric: str,
    by: str = "steps",
    baselines: Sequence[Baseline] = (),
    caption: str = "",
) -> list[Panel]:
    """Empty where the metric was not logged."""
    with styled_figure() as figure:
        axes = figure.subplots()
        if not draw_curves(axes, lines, metric, by):
            return []
        draw_baselines(axes, baselines, metric)
    return [Panel(title, svg_uri(figure), caption)]


def svg_uri(figure: Figure) -> str:
    """Text stays text, in the page's own font, which keeps the file small."""
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fractile"}):
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = file.getvalue()
    svg = " ".join(svg[svg.index("<svg") :].split()).replace("'DejaVu Sans'", "system-ui, sans-serif")
    return "data:image/svg+xml," + quote(svg.replace('"', "'"), safe=" '<>/=:;,()")


def png_uri(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.quantize(255).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
