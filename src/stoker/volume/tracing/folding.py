"""Joining the images of single blocks into the image of the whole scene.

A pixel is (value, visibility), and for depth also (a second value, where the ray leaves).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import jit
from stoker.volume.model.blocks import Block
from stoker.volume.model.visibility import Rect, midway_distances
from stoker.volume.photos.cameras import Camera


class Tile(NamedTuple):
    """The image of one block alone, over the rectangle of pixels that see it."""

    block: Block
    rect: Rect
    image: Array


def blank(camera: Camera, channels: int = 2) -> Array:
    """The image of empty space."""
    image = np.zeros((camera.height, camera.width, channels))
    image[..., 1] = 1
    return image


def widened(tile: Tile, camera: Camera) -> Tile:
    """The same tile, with the whole image as its rectangle."""
    image = blank(camera, tile.image.shape[-1])
    image[tile.rect.slices] = tile.image
    return Tile(tile.block, Rect(0, 0, camera.width, camera.height), image)


def fold(
    image: Array, group: Sequence[Tile], camera: Camera, prefixes: dict[Block, Array] | None = None
) -> None:
    """Put a group's tiles behind `image`, noting in `prefixes` what was in front of each."""
    if len(group) == 1:
        (tile,) = group
        if prefixes is not None:
            prefixes[tile.block] = image[tile.rect.slices].copy()
        _put_behind(image, tile.image, tile.rect.left, tile.rect.top)
    elif group:
        fronts = _fold_by_ray(image, group, camera)
        if prefixes is not None:
            for tile, front in zip(group, fronts, strict=True):
                prefixes[tile.block] = front[tile.rect.slices].copy()


def _fold_by_ray(image: Array, group: Sequence[Tile], camera: Camera) -> Array:
    layers = np.array([widened(tile, camera).image for tile in group])
    order = np.argsort([midway_distances(tile.block, camera) for tile in group], axis=0)
    rows, columns = np.indices(image.shape[:2])
    fronts = np.empty_like(layers)
    for nearest in order:
        fronts[nearest, rows, columns] = image
        _put_behind(image, np.ascontiguousarray(layers[nearest, rows, columns]), 0, 0)
    return fronts


def over_backdrop(image: Array, grey: float) -> Array:
    """A rendered image as float32 greys. Rounded mixture weights may add up to just over 1."""
    picture = np.empty(image.shape[:2], np.float32)
    _shade(image.reshape(-1), float(grey), picture.reshape(-1))
    return picture


@jit
def _shade(pairs: Array, grey: float, picture: Array) -> None:
    for at in range(len(picture)):
        picture[at] = min(pairs[2 * at] + grey * pairs[2 * at + 1], 1.0)


@jit
def _put_behind(image: Array, tile: Array, left: int, top: int) -> None:
    height, width, channels = tile.shape
    for row in range(height):
        front, back = image[top + row, left : left + width], tile[row]
        for at in range(width):
            vis = front[at, 1]
            front[at, 0] += vis * back[at, 0]
            front[at, 1] = vis * back[at, 1]
            if channels == 4:
                front[at, 2] += vis * back[at, 2]
                front[at, 3] = max(front[at, 3], back[at, 3])
