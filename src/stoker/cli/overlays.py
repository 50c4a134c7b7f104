"""Draws a sample's masks, boxes and key points over its picture."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.transforms.compiler.uses import size_field
from stoker.transforms.targets.followers import to_xyxy
from stoker.transforms.targets.kinds import BoundingBoxes, KeyPoints, Mask, Target

# Steps of the golden ratio keep the hues of neighbouring classes far apart.
_COLOURS = np.array([colorsys.hsv_to_rgb(k * 0.618034 % 1, 1, 255) for k in range(256)], np.uint8)
_COLOURS[-1] = 255  # 255 and -1 mark padding, which must not look like a class.
_POINT_RADIUS = 2


def draw_targets(
    picture: Image.Image, image: Array, sample: Mapping[str, Any], targets: Sequence[Target]
) -> None:
    """`picture` shows the last two axes of `image`, at any scale."""
    scale = np.divide(picture.size, image.shape[:-3:-1])
    for target in sorted(targets, key=lambda x: not isinstance(x, Mask)):
        if isinstance(target, BoundingBoxes):
            _draw_boxes(ImageDraw.Draw(picture), sample, target, scale)
        elif isinstance(target, KeyPoints):
            points = _real_rows(sample, target.field).reshape(-1, 2).astype(float)
            for centre in (points[np.isfinite(points).all(axis=1)] + 0.5) * scale:
                corners = [*centre - _POINT_RADIUS, *centre + _POINT_RADIUS]
                ImageDraw.Draw(picture).ellipse(corners, "white", "black")
        else:
            _draw_mask(picture, image, sample[target.field], target)


def _draw_mask(picture: Image.Image, image: Array, mask: Array, target: Target) -> None:
    """Class 0 stays clear. The planes of a mask on a flat image are objects, each a class."""
    if mask.shape[-2:] != image.shape[-2:]:
        raise ConfigError(f"{target!r} is {mask.shape}, so it cannot lie on an image {image.shape}")
    if mask.ndim == 3 and len(mask) != 1 and image.ndim <= 3 and mask.shape != image.shape:
        mask = ((mask != 0) * np.arange(1, len(mask) + 1)[:, None, None]).max(axis=0, initial=0)
    classes = np.rint(np.nan_to_num(_middle(mask, 2).astype(float))).astype(np.int64)
    tint = np.dstack([_COLOURS[classes % len(_COLOURS)], np.uint8(128) * (classes != 0)])
    layer = Image.fromarray(tint).resize(picture.size, Image.Resampling.NEAREST)
    picture.paste(layer, mask=layer)


def _draw_boxes(
    pen: ImageDraw.ImageDraw, sample: Mapping[str, Any], target: BoundingBoxes, scale: Array
) -> None:
    """Each has the colour and the number of its first label, if that is a whole number."""
    rows = _real_rows(sample, target.field).reshape(-1, 4)
    labels = _real_rows(sample, target.field, *target.labels[:1]).ravel()
    is_labelled = target.labels and labels.dtype.kind in "iu" and len(labels) == len(rows)
    for number, box in enumerate(to_xyxy(rows, target.format) * np.tile(scale, 2)):
        colour = tuple(_COLOURS[int(labels[number]) % len(_COLOURS) if is_labelled else 0].tolist())
        pen.rectangle([*box[:2], *np.maximum(box[:2], box[2:] - 1)], outline=colour, width=2)
        if is_labelled:
            pen.text(tuple(box[:2] + 3), str(labels[number]), colour)


def _real_rows(sample: Mapping[str, Any], counted: str, name: str | None = None) -> Array:
    """Those of the middle frame, without padding."""
    rows, counts = np.asarray(sample[name or counted]), sample.get(size_field(counted))
    if counts is None:
        return rows
    rows = np.atleast_1d(_middle(rows, rows.ndim - np.ndim(counts)))
    is_single = np.ndim(sample[counted]) == np.ndim(counts) + 1
    return (rows[None] if is_single else rows)[: int(_middle(np.asarray(counts), 0))]


def _middle(values: Array, axes: int) -> Array:
    while values.ndim > axes:
        values = values[len(values) // 2]
    return values
