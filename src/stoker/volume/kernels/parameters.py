"""What a kernel must know of a block and a camera, as one array of float64.

Lengths are in units of the block's `side`, and positions start from its lowest corner.
"""

import numpy as np

from stoker.fields import Array
from stoker.volume.model.blocks import Block, optical_depth
from stoker.volume.model.visibility import Rect
from stoker.volume.photos.sightlines import PinholeLines, Sightlines

EYE = 0  # Three numbers.
RAYS = 3  # A matrix, by rows, from a pixel (x, y, 1) to its direction.
SHAPE = 12  # Three numbers.
STRIDES = 15  # Three numbers: the bytes from one tree to the next along each axis.
AXES = 18  # The three axes' numbers. Last is the axis along which the rays mostly run.
RECT = 21  # The block's pixels: left, top, width and height.
SIDE = 25  # The block's `side`, in the scene's units.
UNIT = 26  # The integer that stands for 1 in the cells' sums.
LEAST_ALPHA = 27  # An update lowers no density below this.
STEPS = 28  # Appearances are rounded to this many steps.
LISTED = 29  # 1 if the rays come from TABLE, and 0 if from EYE and RAYS.
TABLE = 30  # For each of the block's pixels, the start and the direction of its ray.

# The most that one ray can multiply a density by. It bounds the sums, and no background
# density above 0.0002 reaches it.
MAX_RATIO = 2**16
_FINEST_UNIT = 2**31  # Up to this, the terms of a packet of rays add up exactly in a float64.
_LEAST_OPACITY = 0.0001


class CameraParameters:
    """The parameters that depend only on the camera, from which each block's array is made."""

    def __init__(self, lines: Sightlines, appearance_bits: int) -> None:
        self._lines = lines
        self._steps = 2**appearance_bits - 1
        # No sum overflows, even if every ray crosses one cell's diagonal at the largest ratio.
        rays = 2 ** (lines.width * lines.height).bit_length()
        self._unit = min(2**62 / MAX_RATIO / rays, _FINEST_UNIT)

    def for_block(self, block: Block, rect: Rect) -> Array:
        lines, params = self._lines, np.zeros(TABLE)
        if isinstance(lines, PinholeLines):
            params[EYE : EYE + 3] = eye = _within(block, lines.starts)
            params[RAYS : RAYS + 9] = lines.matrix.ravel()
            heading = np.divide(block.shape, 2) - eye
        else:
            directions = lines.directions[rect.slices]
            table = np.dstack([_within(block, lines.starts[rect.slices]), directions])
            params = np.append(params, table)
            params[LISTED], heading = 1, directions[0, 0]
        params[SHAPE : SHAPE + 3] = _, ny, nz = block.shape
        params[STRIDES : STRIDES + 3] = 16 * ny * nz, 16 * nz, 16
        params[AXES : AXES + 3] = np.abs(heading).argsort()
        params[RECT : RECT + 4] = rect
        params[SIDE] = block.side
        params[UNIT] = self._unit
        params[LEAST_ALPHA] = optical_depth(_LEAST_OPACITY) / block.side * 2 ** (block.levels - 1)
        params[STEPS] = self._steps
        return params


def _within(block: Block, points: Array) -> Array:
    places = (points - block.lower) / block.side
    # Rays that run along a cell's face must fall on one side of it, whichever block asks.
    on_faces = np.rint(places * 8) / 8
    return np.asarray(np.where(np.abs(places - on_faces) < 1e-9, on_faces, places))
