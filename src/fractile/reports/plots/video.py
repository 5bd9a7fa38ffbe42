"""An episode as a GIF, beside what the policy predicted at each step."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from fractile.policies.record import PolicyRecord
from fractile.reports.playing.cameras import RecordedEnv, fitted, rendering_source
from fractile.reports.playing.forecasts import Predictor, StateForecast, return_label
from fractile.reports.plots.distributions import DistributionChart, chart_height
from fractile.reports.plots.fonts import drawable
from fractile.reports.plots.style import MUTED, number_text, styled_figure
from fractile.system.outputs import replacing
from fractile.training.evaluation.evaluate import EnvChoice
from fractile.training.evaluation.rollouts import Protocol, moves

_DPI = 100
_SCENE_WIDTH, _CHART_WIDTH, _HEADER_HEIGHT, _MARGIN = 320, 510, 34, 10  # In pixels.
_COLOURS, _PALETTE_SAMPLES = 127, 12


@dataclass(frozen=True)
class VideoStep:
    scene: bytes  # As a PNG file, which is far smaller than the pixels.
    state_forecast: StateForecast
    score: float  # Before this step.


@dataclass(frozen=True)
class Video:
    title: str
    label: str
    steps: list[VideoStep]
    score: float
    cut_short: bool
    least_milliseconds: int  # For each frame.


def record_video(policy: PolicyRecord, protocol: Protocol, choice: EnvChoice) -> Video:
    run, predictor, steps, score = policy.run, Predictor(policy, protocol.risk), [], 0.0
    with (
        rendering_source(policy, choice, copies=False) as source,
        contextlib.closing(RecordedEnv(policy, source.vector_env(1, replace(run, workers=0)))) as vector_env,
    ):
        for move in moves(policy, vector_env, protocol, episodes=1):
            state_forecast = predictor.state_forecast(
                predictor(move.inputs, move.action), 0, move.action[0], move.inputs.mask
            )
            scene = io.BytesIO()
            fitted(vector_env.picture, _SCENE_WIDTH, _body_height(state_forecast) - _MARGIN).save(
                scene, "PNG", compress_level=1
            )
            steps.append(VideoStep(scene.getvalue(), state_forecast, score))
            score += float(move.vector_step.reward[0])
    title = " · ".join(
        [choice.env or run.env, run.agent]
        + [str(policy.episode_risk or protocol.risk)] * (not policy.maximises_mean(protocol.risk))
    )
    pace = {"atari": 70, "minatar": 100}.get(source.game, 40)
    return Video(title, return_label(policy), steps, score, not move.vector_step.ended[0], pace)


def write_gif(video: Video, path: Path) -> None:
    count, frame = len(video.steps), _frame_painter(video)
    palette = _palette([frame(step) for step in np.unique(np.linspace(0, count - 1, _PALETTE_SAMPLES).astype(int))])
    frames = (frame(step).quantize(palette=palette, dither=Image.Dither.NONE) for step in range(count))
    milliseconds = int(np.clip(round(6_000 / count, -1), video.least_milliseconds, 800))  # A short episode is slowed.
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


def _body_height(state_forecast: StateForecast) -> int:
    return max(240, round(_DPI * chart_height(state_forecast)))


def _frame_painter(video: Video) -> Callable[[int], Image.Image]:
    """The axes are drawn once. Each frame adds only what moves."""
    state_forecasts = [shown.state_forecast for shown in video.steps]
    body, left = _body_height(state_forecasts[0]), _SCENE_WIDTH + 2 * _MARGIN
    width, height = left + _CHART_WIDTH, _HEADER_HEIGHT + body
    with styled_figure(width / _DPI, height / _DPI) as figure:
        figure.set_dpi(_DPI)
        figure.set_layout_engine("constrained", rect=(left / width, 0, (_CHART_WIDTH - 5) / width, body / height))
        canvas, chart = FigureCanvasAgg(figure), DistributionChart(figure, state_forecasts, video.label)
        line = 1 - 0.65 * _HEADER_HEIGHT / height
        figure.text(_MARGIN / width, line, drawable(video.title, 52), weight="bold", size=10)
        counter = figure.text(1 - _MARGIN / width, line, "", ha="right", color=MUTED)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for artist in chart.show(state_forecasts[0]):
            artist.set_animated(True)
        canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def frame(step: int) -> Image.Image:
        shown = video.steps[step]
        canvas.restore_region(background)
        counter.set_text(f"return so far {number_text(shown.score)}   step {step:,}")
        for artist in (counter, *chart.show(shown.state_forecast)):
            figure.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        scene = Image.open(io.BytesIO(shown.scene))
        image.paste(scene, ((left - scene.width) // 2, _HEADER_HEIGHT + (body - _MARGIN - scene.height) // 2))
        return image

    return frame
