"""Blosc2's bytedelta filter, a plug-in that imagecodecs' build of the library lacks.

It stores the differences between neighbouring bytes, within each plane of a shuffled block.
"""

import numpy as np

from stoker.native.compile import helper
from stoker.native.memory import call, copy_bytes, pointer


@helper
def undo(data: int, total: int, block: int, planes: int, shuffled_width: int) -> bool:
    """Undo the filter in place, then the shuffle unless its width is 0. Says if that worked."""
    if not planes or block % planes or total % planes:
        return False
    scratch = call("malloc", (block,))
    if not scratch:
        return False
    start = 0
    while start < total:
        size = block if block < total - start else total - start
        _sum_planes(data + start, planes, size // planes)
        if shuffled_width:
            copy_bytes(scratch, data + start, size)
            _unshuffle(scratch, data + start, shuffled_width, size // shuffled_width)
        start += block
    call("free", (scratch,))
    return True


@helper
def _sum_planes(data: int, planes: int, length: int) -> None:
    for plane in range(planes):
        values, running = pointer(data + plane * length, np.uint8), 0
        for i in range(length):
            running += values[i]
            values[i] = running & 0xFF


@helper
def _unshuffle(source: int, target: int, width: int, count: int) -> None:
    planes, items = pointer(source, np.uint8), pointer(target, np.uint8)
    for plane in range(width):
        for i in range(count):
            items[i * width + plane] = planes[plane * count + i]
