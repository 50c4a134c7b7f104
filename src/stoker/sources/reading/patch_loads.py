"""Which of a kept region's loads a patch needs."""

from typing import Any

import numpy as np

from stoker.native.compile import helper
from stoker.native.memory import nth_record, pointer, record
from stoker.sources.reading.structs import LOAD, PART, PART_AXIS


@helper
def load_under_patch(region: Any, corner: Any, rank: int, shape: Any, nth: int) -> tuple[int, int]:
    """Which of a region's loads is the nth that a patch touches, and how many it touches."""
    if not rank:
        return nth, region.load_count
    part = record(record(pointer(region.loads, np.int64)[0], LOAD).part, PART)
    place, stride, touched = 0, 1, 1
    for k in range(rank - 1, -1, -1):
        axis = nth_record(part.axes, PART_AXIS, part.rank - rank + k)
        last = min(corner[k] + shape[k], axis.length) - 1  # A padded patch reaches further.
        if axis.runs:
            bounds = pointer(axis.cell_bounds, np.int64)
            low, high = bounds[2 * corner[k]], bounds[2 * last + 1]
        else:
            low, high = corner[k] // axis.chunk_length, last // axis.chunk_length
        across = high - low + 1
        place += (low + nth % across) * stride
        nth, touched = nth // across, touched * across
        stride *= axis.cells
    return place + nth * stride, region.load_count // stride * touched
