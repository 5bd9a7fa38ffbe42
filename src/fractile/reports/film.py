"""An episode as a GIF, beside what the policy predicted at each step."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from fractile.agents.policy import Policy
from fractile.reports.cameras import FilmedBank, fitted, rendering_source
from fractile.reports.forecasts import Forecaster, Outlook, return_label
from fractile.reports.outlook_plots import OutlookChart, chart_height
from fractile.reports.style import MUTED, number_text, printable, styled_figure
from fractile.runs.outputs import replacing
from fractile.runs.rollouts import Protocol, moves

_DPI = 100
_SCENE_WIDTH, _CHART_WIDTH, _HEADER_HEIGHT, _MARGIN = 320, 460, 34, 10  # In pixels.
_COLOURS, _PALETTE_SAMPLES = 127, 12


@dataclass(frozen=True)
class Shot:
    scene: bytes  # As a PNG file, which is far smaller than the pixels.
    outlook: Outlook
    score: float  # Before this step.


@dataclass(frozen=True)
class Film:
    title: str
    label: str
    shots: list[Shot]
    score: float
    cut_short: bool
    least_milliseconds: int  # For each frame.


def record_film(policy: Policy, protocol: Protocol, env: str | None, env_kwargs: dict[str, Any]) -> Film:
    run, forecaster, shots, score = policy._settings.run, Forecaster(policy), [], 0.0
    with (
        rendering_source(policy, env, env_kwargs) as source,
        contextlib.closing(FilmedBank(policy, source.bank(1, replace(run, workers=0)))) as bank,
    ):
        for move in moves(policy, bank, protocol, episodes=1):
            outlook = forecaster.outlook(forecaster(move.stacks, move.action), 0, int(move.action[0]), move.mask)
            scene = io.BytesIO()
            fitted(bank.picture, _SCENE_WIDTH, _body_height(outlook) - _MARGIN).save(scene, "PNG", compress_level=1)
            shots.append(Shot(scene.getvalue(), outlook, score))
            score += float(move.tick.reward[0])
    title = " · ".join([env or run.env, run.agent] + [str(protocol.risk)] * (protocol.risk.name != "mean"))
    pace = {"atari": 70, "minatar": 100}.get(source.game, 40)
    return Film(title, return_label(policy), shots, score, not move.tick.ended[0], pace)


def write_gif(film: Film, path: Path) -> None:
    count, frame = len(film.shots), _frame_painter(film)
    palette = _palette([frame(step) for step in np.unique(np.linspace(0, count - 1, _PALETTE_SAMPLES).astype(int))])
    frames = (frame(step).quantize(palette=palette, dither=Image.Dither.NONE) for step in range(count))
    milliseconds = int(np.clip(round(6_000 / count, -1), film.least_milliseconds, 800))  # A short episode is slowed.
    durations = [milliseconds] * (count - 1) + [1_500]
    options = {"duration": durations, "loop": 0, "palette": palette.palette, "optimize": True}
    with replacing(path) as file:
        next(frames).save(file, "GIF", save_all=True, append_images=frames, **options)


def _palette(samples: list[Image.Image]) -> Image.Image:
    """One for all the frames, so that each needs to store only what changed."""
    palette = Image.fromarray(np.concatenate([np.asarray(sample) for sample in samples])).quantize(
        _COLOURS, Image.Quantize.MAXCOVERAGE
    )
    colours = np.array(palette.getpalette(), np.uint8).reshape(-1, 3)
    # Pillow matches colours only roughly, and would give the white background a near-white.
    colours = np.unique(np.where(colours.min(axis=1, keepdims=True) > 246, 255, colours), axis=0)
    palette.putpalette(colours.tobytes())
    return palette


def _body_height(outlook: Outlook) -> int:
    return max(240, round(_DPI * chart_height(outlook)))


def _frame_painter(film: Film) -> Callable[[int], Image.Image]:
    """The axes are drawn once. Each frame adds only what moves."""
    outlooks = [shot.outlook for shot in film.shots]
    body, left = _body_height(outlooks[0]), _SCENE_WIDTH + 2 * _MARGIN
    width, height = left + _CHART_WIDTH, _HEADER_HEIGHT + body
    with styled_figure(width / _DPI, height / _DPI) as figure:
        figure.set_dpi(_DPI)
        figure.set_layout_engine("constrained", rect=(left / width, 0, (_CHART_WIDTH - 5) / width, body / height))
        canvas, chart = FigureCanvasAgg(figure), OutlookChart(figure, outlooks, film.label)
        line = 1 - 0.65 * _HEADER_HEIGHT / height
        figure.text(_MARGIN / width, line, printable(film.title, 52), weight="bold", size=10)
        counter = figure.text(1 - _MARGIN / width, line, "", ha="right", color=MUTED)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for artist in chart.show(outlooks[0]):
            artist.set_animated(True)
        canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def frame(step: int) -> Image.Image:
        shot = film.shots[step]
        canvas.restore_region(background)
        counter.set_text(f"score {number_text(shot.score)}   step {step:,}")
        for artist in (counter, *chart.show(shot.outlook)):
            figure.draw_artist(artist)
        image, scene = (
            Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"),
            Image.open(io.BytesIO(shot.scene)),
        )
        image.paste(scene, ((left - scene.width) // 2, _HEADER_HEIGHT + (body - _MARGIN - scene.height) // 2))
        return image

    return frame
