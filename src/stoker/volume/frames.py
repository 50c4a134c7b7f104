"""What a kernel must know of a block and a camera, as one array of float64.

Lengths are in units of the block's `side`, and positions start from its lowest corner.
"""

import numpy as np

from stoker.fields import Array
from stoker.volume.blocks import Block, optical_depth
from stoker.volume.cameras import Camera, unprojection
from stoker.volume.visibility import Window

EYE = 0  # Three numbers.
RAYS = 3  # A matrix, by rows, from a pixel (x, y, 1) to its direction.
SHAPE = 12  # Three numbers.
STRIDES = 15  # Three numbers: the bytes from one tree to the next along each axis.
AXES = 18  # Their three numbers, ending with the one along which the rays mostly run.
WINDOW = 21  # Left, top, width and height.
SIDE = 25
UNIT = 26  # What 1 is in the cells' integer sums.
LEAST_ALPHA = 27
STEPS = 28  # To which appearances are rounded.
_FRAME_LENGTH = 29

# The most that one ray can multiply a density by. It bounds the sums, and no background
# density above 0.0002 reaches it.
MAX_RATIO = 2**16
_FINEST_UNIT = 2**31  # The terms of a packet of rays then add up exactly in a float64.
_LEAST_OPACITY = 0.0001


class Framer:
    """Makes the frames of one camera."""

    def __init__(self, camera: Camera, mixture_bits: int) -> None:
        self._eye = camera.centre
        self._rays = unprojection(camera)
        self._steps = 2**mixture_bits - 1
        # No sum overflows, even if every ray crosses one cell's diagonal at the largest ratio.
        rays = 2 ** (camera.width * camera.height).bit_length()
        self._unit = min(2**62 / MAX_RATIO / rays, _FINEST_UNIT)

    def frame(self, block: Block, window: Window) -> Array:
        eye = (self._eye - block.lower) / block.side
        # Rays that run along a cell's face must fall on one side of it, whichever block asks.
        on_faces = np.rint(eye * 8) / 8
        eye = np.where(np.abs(eye - on_faces) < 1e-9, on_faces, eye)
        frame = np.empty(_FRAME_LENGTH)
        frame[EYE : EYE + 3] = eye
        frame[RAYS : RAYS + 9] = self._rays.ravel()
        frame[SHAPE : SHAPE + 3] = _, ny, nz = block.shape
        frame[STRIDES : STRIDES + 3] = 16 * ny * nz, 16 * nz, 16
        frame[AXES : AXES + 3] = np.abs(frame[SHAPE : SHAPE + 3] / 2 - eye).argsort()
        frame[WINDOW : WINDOW + 4] = window
        frame[SIDE] = block.side
        frame[UNIT] = self._unit
        frame[LEAST_ALPHA] = optical_depth(_LEAST_OPACITY) / block.side * 2 ** (block.levels - 1)
        frame[STEPS] = self._steps
        return frame
