"""Samples of any shape, drawn as a grid of tiles."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from stoker.cli.overlays import draw_targets
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.numbers import number_code
from stoker.transforms.compiler.uses import size_field
from stoker.transforms.ops.arguments import looks_channels_last
from stoker.transforms.targets.kinds import Target

_TILE, _GAP, _LINE = 96, 4, 14
_TILE_WITH_TARGETS = 192
_LONGEST_CAPTION = 255  # As long as a file's name can be.
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_CHANNELS = (1, 3, 4)


def save_grid(
    samples: Sequence[Mapping[str, Any]],
    places: Sequence[str],
    categories: Mapping[str, Sequence[object]],
    path: Path,
    drawn: str | None = None,
    targets: Sequence[Target] = (),
) -> str:
    """Draw the largest field of numbers over each sample's label, or else over its place.

    Returns that field's name. `drawn` picks another, on which `targets` lie.
    """
    first = samples[0]
    numeric = [
        name
        for name, x in first.items()
        if isinstance(x, np.ndarray | np.generic) and number_code(x.dtype)
    ]
    if not numeric:
        raise ConfigError(f"none of the fields {list(first)} holds real numbers to draw")
    drawn = drawn or max(numeric, key=lambda name: max(np.size(x[name]) for x in samples))
    side = _TILE_WITH_TARGETS if targets else _TILE
    shown = {drawn, *(x for target in targets for x in target.fields)}
    shown |= set(map(size_field, shown))
    scalars = [
        x for x in first if x not in shown and all(_is_label(sample[x]) for sample in samples)
    ]
    label = min(scalars, key=lambda x: (x != "label", x not in categories), default=None)
    texts = [_label(x[label], categories.get(label)) for x in samples] if label else places
    captions = [_wrapped(text, side) for text in texts]

    columns = math.ceil(math.sqrt(len(samples)))
    width, height = side + _GAP, side + _GAP + _LINE * max(map(len, captions))
    size = (columns * width + _GAP, math.ceil(len(samples) / columns) * height + _GAP)
    sheet = Image.new("RGB", size, _PAPER)
    for place, (sample, lines) in enumerate(zip(samples, captions, strict=True)):
        left, top = _GAP + place % columns * width, _GAP + place // columns * height
        values = np.asarray(sample[drawn])
        tile = _tile(values, side)
        if targets:
            is_last = looks_channels_last(values.shape)
            draw_targets(tile, np.moveaxis(values, -1, -3) if is_last else values, sample, targets)
        sheet.paste(tile, (left + (side - tile.width) // 2, top + (side - tile.height) // 2))
        for number, line in enumerate(lines):
            ImageDraw.Draw(sheet).text((left, top + side + 1 + number * _LINE), line, _INK)
    try:
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be saved: {error}") from error
    return drawn


def _is_label(value: Any) -> bool:
    return isinstance(value, str) or getattr(value, "shape", None) in ((), (1,))


def _label(value: Any, names: Sequence[object] | None) -> str:
    if isinstance(value, str):
        return value
    value = np.ravel(value)[0]
    return str(names[int(value)] if names and 0 <= value < len(names) else value)


def _wrapped(text: str, side: int) -> list[str]:
    """Lines as wide as a tile. The font has only ASCII, so other characters are spelt out."""
    font, lines = ImageFont.load_default(), [""]
    for character in ascii(text[:_LONGEST_CAPTION] + "..." * (len(text) > _LONGEST_CAPTION))[1:-1]:
        if font.getlength(lines[-1] + character) > side:
            lines.append("")
        lines[-1] += character
    return lines


def _tile(values: Array, side: int) -> Image.Image:
    """A picture that fits a square of that side."""
    if not values.size:  # A ragged row may be empty.
        return Image.new("RGB", (side, side), _PAPER)
    if values.ndim < 2:
        return _curve(_levels(values.ravel()), side)
    while values.ndim > 3:
        values = values[len(values) // 2]
    if values.ndim == 3 and values.shape[0] in _CHANNELS:
        values = np.moveaxis(values, 0, -1)
    elif values.ndim == 3 and values.shape[-1] not in _CHANNELS:
        values = values[len(values) // 2]
    if values.ndim == 3:
        values = values[..., 0] if values.shape[-1] == 1 else values[..., :3]
    image = Image.fromarray(values if values.dtype == np.uint8 else _levels(values)).convert("RGB")
    method = Image.Resampling.NEAREST if max(image.size) < side else Image.Resampling.BILINEAR
    if max(image.size) > 8 * min(image.size):
        return image.resize((side, side), method)
    return ImageOps.contain(image, (side, side), method)


def _curve(levels: Array, side: int) -> Image.Image:
    tile = Image.new("RGB", (side, side), (240, 240, 240))
    heights = (255 - np.repeat(levels, 2 if len(levels) == 1 else 1)) / 255 * (side - 1)
    points = np.stack([np.linspace(0, side - 1, len(heights)), heights], axis=1)
    ImageDraw.Draw(tile).line(points.ravel().tolist(), _INK)
    return tile


def _levels(values: Array) -> Array:
    """uint8, stretched over the finite values less their outliers."""
    values = values.astype(np.float64)
    finite = np.isfinite(values)
    low, high = np.percentile(values[finite], [0.5, 99.5]) if finite.any() else (0, 1)
    scaled = (np.where(finite, values, low).clip(low, high) - low) / (high - low or 1)
    levels: Array = np.rint(scaled * 255).astype(np.uint8)
    return levels
