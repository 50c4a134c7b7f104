"""How surprising each pixel of a photograph is."""

import math

import numpy as np

from stoker.fields import Array
from stoker.volume.photos.pixels import is_masked

_DEVIATION = 0.05
# From this contrast around a pixel to the next, it counts more and more as lying on an edge.
_SMOOTH, _EDGE = 0.05, 0.15


def score(density: Array, photo: Array, expected: Array) -> Array:
    """From 0 to 1, given each pixel's density under the cells along its ray; 0 if masked.

    A pixel on an edge mixes both sides, as no single cell does. So there, any value between
    those of its neighbours in the expected picture is no surprise. That lets some new pixels
    pass too, so each also shares its neighbours' scores.
    """
    around = _neighbours(np.atleast_3d(expected))
    low, high, pixels = around.min(axis=0), around.max(axis=0), np.atleast_3d(photo)
    gap = np.maximum(low - pixels, pixels - high).clip(min=0).max(axis=-1)
    edge = (((high - low).max(axis=-1) - _SMOOTH) / (_EDGE - _SMOOTH)).clip(0, 1)
    mixed = edge * np.exp(-0.5 * (gap / _DEVIATION) ** 2) / (_DEVIATION * math.sqrt(2 * math.pi))
    known = ~is_masked(photo)
    surprise = known / (1 + np.maximum(density, mixed))
    total, count = np.moveaxis(_neighbours(np.dstack([surprise, known])).sum(axis=0), -1, 0)
    shared: Array = known * (surprise + edge * (total / count.clip(min=1) - surprise))
    return shared


def _neighbours(image: Array) -> Array:
    height, width = image.shape[:2]
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], mode="edge")
    return np.array([padded[i : i + height, j : j + width] for i, j in np.ndindex(3, 3)])
