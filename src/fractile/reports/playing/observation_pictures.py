"""A picture of an observation, for environments that draw none."""

from functools import cache

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.colors import to_rgb
from PIL import Image, ImageDraw, ImageFont

from fractile.config.settings.run import CHANNELS_FIRST
from fractile.networks.encoder import channel_axis
from fractile.reports.plots.fonts import drawable
from fractile.reports.plots.style import BLUE, COLOURS, GRID, INK, MUTED, number_text
from fractile.spaces.observations import Leaf, ObservationSpec
from fractile.timestep import Leaves

_MAX_ROWS = 12
_NO_BOUND = 2**31 - 1
_WIDTH, _ROW_HEIGHT = 300, 26
_CHANNEL_COLOURS = 255 * np.array([to_rgb(colour) for colour in ("#6aa5ff", *COLOURS[1:-1], "#f2f2f2")])


def observation_picture(spec: ObservationSpec, obs: Leaves, channels: str = "auto") -> Image.Image:
    """The first image in the observation, or else its numbers."""
    shown = [(leaf, array) for index, (leaf, array) in enumerate(zip(spec.leaves, obs)) if index != spec.mask_leaf]
    shown = shown or list(zip(spec.leaves, obs))
    for leaf, array in shown:
        if (axis := channel_axis(leaf, CHANNELS_FIRST[channels])) is not None:
            return _image(leaf, *(np.moveaxis(np.atleast_3d(own), axis, -1) for own in (array, _shades(leaf, array))))
    if sum(array.size for _, array in shown) <= _MAX_ROWS:
        return _rows(shown)
    shades = [_shades(leaf, array) for leaf, array in shown]
    return _cells(shades[0] if len(shades) == 1 else np.concatenate([own.ravel() for own in shades]))


def _image(leaf: Leaf, pixels: np.ndarray, shades: np.ndarray) -> Image.Image:
    if leaf.kind == "flag":  # Each channel is a kind of object, and the last one present is on top.
        top = pixels.shape[-1] - 1 - np.argmax(pixels[..., ::-1], axis=-1)
        colours = _CHANNEL_COLOURS[top % len(_CHANNEL_COLOURS)]
        return _picture(np.where(pixels.any(axis=-1, keepdims=True), colours, 255 * np.array(to_rgb(INK))))
    if pixels.dtype != np.uint8 or (_bounds(leaf)[1] < 255).all():
        pixels = 255 * shades
    elif pixels.max() <= 31:  # Small numbers are codes, and would all be black.
        pixels = 255 * _unit_range(pixels)
    return _picture(pixels if pixels.shape[-1] == 3 else np.repeat(pixels[..., -1:], 3, axis=-1))


def _cells(shades: np.ndarray) -> Image.Image:
    """A heat map, wrapped into a square unless the numbers are a grid already."""
    if shades.ndim != 2:
        side = int(np.ceil(np.sqrt(shades.size)))
        shades = np.append(shades, np.full(-shades.size % side, np.nan)).reshape(-1, side)
    return _picture(colormaps["viridis"].with_extremes(bad="white")(shades, bytes=True)[..., :3])


def _rows(shown: list[tuple[Leaf, np.ndarray]]) -> Image.Image:
    """Each number, with a bar. That spans its bounds, and is squashed where it has none."""
    rows = [(leaf, index, float(number)) for leaf, array in shown for index, number in enumerate(np.ravel(array))]
    picture = Image.new("RGB", (_WIDTH, _ROW_HEIGHT * len(rows) + 8), "white")
    draw = ImageDraw.Draw(picture)
    for row, (leaf, index, number) in enumerate(rows):
        y = 4 + _ROW_HEIGHT * (row + 0.5)
        start, end = 0.5, 0.5 + 0.5 * np.tanh(np.nan_to_num(number))
        low, high = (bound.flat[index] for bound in _bounds(leaf))
        if np.isfinite(high - low):
            start, end = np.clip((np.array([0, np.nan_to_num(number)]) - low) / (high - low), 0, 1)
        if leaf.kind == "category":
            start, end = ((number - leaf.starts[index] + edge) / leaf.sizes[index] for edge in (0, 1))
        left, right = sorted(215 + 80 * share for share in (start, end))
        name = drawable(".".join(map(str, leaf.path)) or "obs", 12, families=1) + f"[{index}]" * bool(leaf.shape)
        draw.text((4, y), name, MUTED, _font(), "lm")
        draw.text((206, y), number_text(number), INK, _font(), "rm")
        draw.rectangle((215, y - 6, 296, y + 6), GRID)
        draw.rectangle((left, y - 6, right + 1, y + 6), BLUE)
    return picture


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), 15)


def _bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """NaN for each number that has no range. Many spaces give a huge number in place of infinity."""
    given = (0, 1) if leaf.kind == "flag" else leaf.bounds or (np.nan, np.nan)
    low, high = (np.broadcast_to(np.asarray(bound, float), leaf.shape) for bound in given)
    ranged = (low < high) & (low > -_NO_BOUND) & (high < _NO_BOUND)
    return np.where(ranged, low, np.nan), np.where(ranged, high, np.nan)


def _shades(leaf: Leaf, numbers: np.ndarray) -> np.ndarray:
    """From 0 to 1: over each number's bounds, or else over the leaf's own extremes."""
    low, high = _bounds(leaf)
    return np.where(np.isnan(low), _unit_range(numbers), np.clip((numbers - low) / (high - low), 0, 1))


def _unit_range(numbers: np.ndarray) -> np.ndarray:
    numbers = np.nan_to_num(numbers.astype(float), posinf=0, neginf=0)
    return (numbers - numbers.min()) / (np.ptp(numbers) or 1)


def _picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(pixels, np.uint8))
