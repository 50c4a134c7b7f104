"""Samples of any shape, drawn as a grid of tiles."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.numbers import number_code

_TILE, _GAP, _LINE = 96, 4, 14
_LONGEST_CAPTION = 255  # As long as a file's name can be.
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_CHANNELS = (1, 3, 4)


def save_grid(
    samples: Sequence[Mapping[str, Any]],
    places: Sequence[str],
    categories: Mapping[str, Sequence[object]],
    path: Path,
) -> str:
    """Draw the largest field of numbers over each sample's label, or else over its place.

    Returns that field's name.
    """
    first = samples[0]
    numeric = [
        name
        for name, x in first.items()
        if isinstance(x, np.ndarray | np.generic) and number_code(x.dtype)
    ]
    if not numeric:
        raise ConfigError(f"none of the fields {list(first)} holds real numbers to draw")
    drawn = max(numeric, key=lambda name: max(np.size(sample[name]) for sample in samples))
    scalars = [x for x in first if x != drawn and all(_is_label(sample[x]) for sample in samples)]
    label = min(scalars, key=lambda x: (x != "label", x not in categories), default=None)
    texts = [_label(x[label], categories.get(label)) for x in samples] if label else places
    captions = list(map(_wrapped, texts))

    columns = math.ceil(math.sqrt(len(samples)))
    width, height = _TILE + _GAP, _TILE + _GAP + _LINE * max(map(len, captions))
    size = (columns * width + _GAP, math.ceil(len(samples) / columns) * height + _GAP)
    sheet = Image.new("RGB", size, _PAPER)
    for place, (sample, lines) in enumerate(zip(samples, captions, strict=True)):
        left, top = _GAP + place % columns * width, _GAP + place // columns * height
        sheet.paste(_tile(np.asarray(sample[drawn])), (left, top))
        for number, line in enumerate(lines):
            ImageDraw.Draw(sheet).text((left, top + _TILE + 1 + number * _LINE), line, _INK)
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


def _wrapped(text: str) -> list[str]:
    """Lines as wide as a tile. The font has only ASCII, so other characters are spelt out."""
    font, lines = ImageFont.load_default(), [""]
    for character in ascii(text[:_LONGEST_CAPTION] + "..." * (len(text) > _LONGEST_CAPTION))[1:-1]:
        if font.getlength(lines[-1] + character) > _TILE:
            lines.append("")
        lines[-1] += character
    return lines


def _tile(values: Array) -> Image.Image:
    if not values.size:  # A ragged row may be empty.
        return Image.new("RGB", (_TILE, _TILE), _PAPER)
    if values.ndim < 2:
        return _curve(_levels(values.ravel()))
    while values.ndim > 3:
        values = values[len(values) // 2]
    if values.ndim == 3 and values.shape[0] in _CHANNELS:
        values = np.moveaxis(values, 0, -1)
    elif values.ndim == 3 and values.shape[-1] not in _CHANNELS:
        values = values[len(values) // 2]
    if values.ndim == 3:
        values = values[..., 0] if values.shape[-1] == 1 else values[..., :3]
    image = Image.fromarray(values if values.dtype == np.uint8 else _levels(values)).convert("RGB")
    method = Image.Resampling.NEAREST if max(image.size) < _TILE else Image.Resampling.BILINEAR
    if max(image.size) > 8 * min(image.size):
        return image.resize((_TILE, _TILE), method)
    return ImageOps.pad(image, (_TILE, _TILE), method, _PAPER)


def _curve(levels: Array) -> Image.Image:
    tile = Image.new("RGB", (_TILE, _TILE), (240, 240, 240))
    heights = (255 - np.repeat(levels, 2 if len(levels) == 1 else 1)) / 255 * (_TILE - 1)
    points = np.stack([np.linspace(0, _TILE - 1, len(heights)), heights], axis=1)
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
