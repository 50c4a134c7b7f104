"""A padded copy of one sample, in which every crop is in bounds."""

import math
from typing import NamedTuple

import numpy as np

from stoker.fields import Field
from stoker.transforms.fusion import Padding


class TileSteps(NamedTuple):
    """What the kernel does to fill a tile, as compile-time constants."""

    nbytes: int
    rows: int
    row_bytes: int
    borders: int
    itemsize: int


NO_TILE = TileSteps(0, 0, 0, 0, 0)


class Tile:
    """`blank` holds the constant fill. `offsets` holds the place of each source row in the tile,
    then a (to, from) pair for each border element that repeats the image; all are in bytes."""

    def __init__(self, field: Field, padding: Padding) -> None:
        widths = [(width, width) for width in padding.widths]
        self.shape = tuple(
            n + 2 * width for n, width in zip(field.shape, padding.widths, strict=True)
        )
        self.blank = np.ascontiguousarray(np.broadcast_to(padding.fill, self.shape))

        itemsize = field.dtype.itemsize
        places = np.arange(math.prod(self.shape), dtype=np.int64).reshape(self.shape) * itemsize
        inside = places[tuple(slice(width, -width or None) for width in padding.widths)]
        self.origin = int(inside.flat[0])
        pairs = np.empty((0, 2), np.int64)
        if padding.mode != "constant":
            copied = np.pad(inside, widths, padding.mode)  # type: ignore[call-overload]
            pairs = np.stack([places, copied], axis=-1)[places != copied]
        rows = inside[..., 0].ravel()
        self.offsets = np.concatenate([rows, pairs.ravel()])
        row_bytes = field.shape[-1] * itemsize
        self.steps = TileSteps(self.blank.nbytes, len(rows), row_bytes, len(pairs), itemsize)
