"""Joining the images of single blocks into the image of the whole scene.

A pixel is a value, the visibility, and perhaps more values. Each is weighted by the visibility in
front of it, except the last of a depth image, which is where the ray leaves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import jit
from stoker.volume.model import colours
from stoker.volume.model.blocks import Block
from stoker.volume.model.visibility import Rect, midway_distances
from stoker.volume.photos.sightlines import Sightlines


class Tile(NamedTuple):
    """The image of one block alone, over the rectangle of pixels that see it."""

    block: Block
    rect: Rect
    image: Array
    is_depth: bool = False


def blank(lines: Sightlines, channels: int = 2) -> Array:
    """The image of empty space."""
    image = np.zeros((lines.height, lines.width, channels))
    image[..., 1] = 1
    return image


def widened(tile: Tile, lines: Sightlines) -> Tile:
    """The same tile, with the whole image as its rectangle."""
    image = blank(lines, tile.image.shape[-1])
    image[tile.rect.slices] = tile.image
    return tile._replace(rect=Rect(0, 0, lines.width, lines.height), image=image)


def fold(
    image: Array,
    group: Sequence[Tile],
    lines: Sightlines,
    prefixes: dict[Block, Array] | None = None,
) -> None:
    """Put a group's tiles behind `image`, noting in `prefixes` what was in front of each."""
    if len(group) == 1:
        (tile,) = group
        if prefixes is not None:
            prefixes[tile.block] = image[tile.rect.slices].copy()
        _put_behind(image, tile.image, tile.rect.left, tile.rect.top, tile.is_depth)
    elif group:
        fronts = _fold_by_ray(image, group, lines)
        if prefixes is not None:
            for tile, front in zip(group, fronts, strict=True):
                prefixes[tile.block] = front[tile.rect.slices].copy()


def _fold_by_ray(image: Array, group: Sequence[Tile], lines: Sightlines) -> Array:
    layers = np.array([widened(tile, lines).image for tile in group])
    order = np.argsort([midway_distances(tile.block, lines) for tile in group], axis=0)
    rows, columns = np.indices(image.shape[:2])
    fronts = np.empty_like(layers)
    for nearest in order:
        fronts[nearest, rows, columns] = image
        layer = np.ascontiguousarray(layers[nearest, rows, columns])
        _put_behind(image, layer, 0, 0, group[0].is_depth)
    return fronts


def over_backdrop(image: Array, backdrop: Array) -> Array:
    """A rendered image as float32 greys or RGB, in front of an image or of one pixel."""
    vis = image[..., 1]
    if image.shape[-1] > 2:
        yuv = image[..., [0, 2, 3]] + vis[..., None] * colours.BLACK
        picture = colours.to_rgb(yuv) + vis[..., None] * backdrop
        return np.clip(picture, 0, 1, out=np.empty(picture.shape, np.float32))
    picture = np.empty(vis.shape, np.float32)
    _shade(image.reshape(-1), backdrop.reshape(-1), picture.reshape(-1))
    return picture


@jit
def _shade(pairs: Array, backdrop: Array, picture: Array) -> None:
    step = int(len(backdrop) > 1)
    for at in range(len(picture)):
        # Rounded mixture weights may add up to just over 1.
        picture[at] = min(pairs[2 * at] + backdrop[step * at] * pairs[2 * at + 1], 1.0)


@jit
def _put_behind(image: Array, tile: Array, left: int, top: int, is_depth: bool) -> None:
    height, width, channels = tile.shape
    for row in range(height):
        front, back = image[top + row, left : left + width], tile[row]
        for at in range(width):
            vis = front[at, 1]
            front[at, 0] += vis * back[at, 0]
            front[at, 1] = vis * back[at, 1]
            if channels == 4:
                front[at, 2] += vis * back[at, 2]
                last, behind = front[at, 3], back[at, 3]
                front[at, 3] = max(last, behind) if is_depth else last + vis * behind
