"""Blosc2's N-dimensional layout: equal boxes in C order, padded where they pass an edge."""

from stoker.codecs.chunks.blosc2_chunk import (
    decode_part,
    decode_whole,
    has_separate_blocks,
    prepare,
)
from stoker.codecs.chunks.failures import DAMAGED, OUT_OF_MEMORY
from stoker.codecs.chunks.integers import big_endian
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Int64s, call, copy_bytes, stack_words

MAX_RANK = 16

# Offsets in a frame whose one metalayer describes the layout.
_NAME, _RANK, _LENGTHS = 0x5E, 0x72, 0x73
_B2ND = int.from_bytes(b"\xa4b2nd")


@Kernel
def decode(
    frame: int,
    chunk: int,
    size: int,
    target: int,
    width: int,
    rank: int,
    shape: Int64s,
    library: Int64s,
    state: Int64s,
) -> int:
    """Decode the frame's `chunk` into an array of `shape`, box by box. Returns 0 or a failure."""
    padded = prepare(chunk, size, library, state)
    if padded < 0:
        return padded
    box = stack_words(MAX_RANK)
    if _read_box(frame, chunk, rank, shape, box) * width != padded:
        return DAMAGED

    # After the last axis that boxes cut, their bytes run on as they do in the target.
    while rank > 1 and box[rank - 1] == shape[rank - 1]:
        rank -= 1
        width *= shape[rank]
    strides, box_strides = stack_words(MAX_RANK), stack_words(MAX_RANK)
    stride = box_size = width
    axis = rank - 1
    while axis >= 0:
        strides[axis], box_strides[axis] = stride, box_size
        stride *= shape[axis]
        box_size *= box[axis]
        axis -= 1
    by_box = has_separate_blocks(chunk)
    scratch = call("malloc", (box_size if by_box else padded,))
    if not scratch:
        return OUT_OF_MEMORY
    if not by_box and not decode_whole(chunk, padded, scratch, library, state):
        call("free", (scratch,))
        return DAMAGED

    extent = stack_words(MAX_RANK)
    start = 0
    while start < padded:
        corner = target + _locate(start // box_size, rank, shape, box, strides, extent)
        run = extent[rank - 1] * width
        in_place = by_box and run == box_size
        place = corner if in_place else scratch if by_box else scratch + start
        if by_box and not decode_part(chunk, start, box_size, place, library, state):
            break
        if not in_place:
            _copy_runs(corner, strides, place, box_strides, extent, rank - 1, run)
        start += box_size
    call("free", (scratch,))
    return DAMAGED if start < padded else 0


@helper
def _read_box(frame: int, end: int, rank: int, shape: Int64s, box: Int64s) -> int:
    """Read the shape of a box. Returns the number of elements with padding, or 0 if damaged."""
    # Three MessagePack arrays, with a tag before each item: the shapes of array, chunk and box.
    lengths = frame + _LENGTHS + 1
    box_lengths = lengths + (9 * rank + 1) + (5 * rank + 1)
    if box_lengths + 5 * rank > end:
        return 0
    if big_endian(frame + _NAME, 5) != _B2ND or big_endian(frame + _RANK, 1) != rank:
        return 0
    elements, axis = 1, 0
    while axis < rank:
        length = big_endian(lengths + 9 * axis + 1, 8)
        box[axis] = big_endian(box_lengths + 5 * axis + 1, 4)
        if length != shape[axis] or not 0 < box[axis] <= length:
            return 0
        elements *= (length + box[axis] - 1) // box[axis] * box[axis]
        axis += 1
    return elements


@helper
def _locate(
    number: int, rank: int, shape: Int64s, box: Int64s, strides: Int64s, extent: Int64s
) -> int:
    """The offset of a box in the array. Its lengths without padding go to `extent`."""
    offset, axis = 0, rank - 1
    while axis >= 0:
        boxes = (shape[axis] + box[axis] - 1) // box[axis]
        origin = number % boxes * box[axis]
        number //= boxes
        left = shape[axis] - origin
        extent[axis] = left if left < box[axis] else box[axis]
        offset += origin * strides[axis]
        axis -= 1
    return offset


@helper
def _copy_runs(
    target: int,
    target_strides: Int64s,
    source: int,
    source_strides: Int64s,
    extent: Int64s,
    axes: int,
    run: int,
) -> None:
    """Copy `run` bytes at each index of the first `axes` axes."""
    index = stack_words(MAX_RANK)
    axis = 0
    while axis < axes:
        index[axis] = 0
        axis += 1
    while True:
        copy_bytes(target, source, run)
        axis = axes - 1
        while axis >= 0 and index[axis] + 1 == extent[axis]:
            target -= index[axis] * target_strides[axis]
            source -= index[axis] * source_strides[axis]
            index[axis] = 0
            axis -= 1
        if axis < 0:
            return
        index[axis] += 1
        target += target_strides[axis]
        source += source_strides[axis]
