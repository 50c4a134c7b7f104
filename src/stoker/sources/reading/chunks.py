"""The two kinds of load: decode an encoded chunk, or read a box of a plain one."""

from typing import Any

import numpy as np

from stoker.io.local import LOCAL_FILES, announce_read
from stoker.io.objects import EXTENT, WHOLE
from stoker.native.clock import nanoseconds
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Int64s,
    address_of,
    call,
    copy_bytes,
    nth_record,
    pointer,
    record,
    stack_words,
)
from stoker.native.program import Meter
from stoker.sources.model.parts import CHUNK, UNWRITTEN
from stoker.sources.reading.stored_bytes import GAP_FACTOR, PAGE, read_bytes
from stoker.sources.reading.structs import (
    BOX_AXIS,
    BOX_WORDS,
    DECODER,
    LOAD,
    PART,
    PART_AXIS,
    READ,
    READY,
    REGION,
    REGION_AXIS,
    SCATTERED,
    WRONG_SIZE,
)

_READ, _DECODE = int(Meter.READ), int(Meter.DECODE)
_CHUNKS, _BYTES = int(Meter.DECODED_CHUNKS), int(Meter.DECODED_BYTES)
_BOX_AXIS_BYTES = BOX_AXIS.itemsize


@helper
def _overlap(load: Any, nth_region: int, box: int) -> tuple[int, int, int]:
    """Describe in `box` what a load's chunk shares with one of its regions.

    Returns the box's offset in the chunk, its address in the region, and its bytes if it is one
    run of bytes in both, else 0.
    """
    part, chunk = record(load.part, PART), load.chunk
    region = record(pointer(load.regions, np.int64)[nth_region], REGION)
    offset, address, dense = part.start, region.address, part.itemsize
    for k in range(part.rank - 1, -1, -1):
        stored, held = nth_record(part.axes, PART_AXIS, k), nth_record(region.axes, REGION_AXIS, k)
        side = stored.chunk_length
        start, chunk = chunk % stored.cells * side, chunk // stored.cells
        low = max(start, held.origin)
        length = min(start + side, held.origin + held.length) - low
        axis = nth_record(box, BOX_AXIS, k)
        axis.length, axis.source_stride, axis.target_stride = length, stored.stride, held.stride
        offset += (low - start) * stored.stride
        address += (low - held.origin) * held.stride
        runs_on = length == 1 or (stored.stride == dense and held.stride == dense)
        dense = dense * length if runs_on else 0
    return offset, address, dense


@Kernel
def decode_chunk(load_at: int, read_at: int) -> int:
    load, read = record(load_at, LOAD), record(read_at, READ)
    part, meters = record(load.part, PART), pointer(read.meters, np.int64)
    chunk, box = nth_record(part.chunks, CHUNK, load.chunk), address_of(stack_words(BOX_WORDS))

    data, spare = read.scratch, read.scratch + read.capacity
    size = load.fetched_size if chunk.size == WHOLE else chunk.size
    if size > read.capacity:
        return WRONG_SIZE
    before = nanoseconds()
    state = read_bytes(load, 0, 0, size, data)
    elapsed = nanoseconds() - before
    meters[_READ] += elapsed
    meters[_DECODE] -= elapsed  # The program counts this whole kernel as decoding.
    if state != READY:
        return state

    # The last codec writes straight into the region, if the whole chunk goes there as it is.
    # Codecs write other bytes on the way, which a rank that shares the region must never see.
    _, destination, dense = _overlap(load, 0, box)
    fits_in_place = load.region_count == 1 and dense == part.chunk_bytes and not part.scattered
    fits_in_place &= not load.claim
    for k in range(part.decoder_count - 1, -1, -1):
        if chunk.skipped >> k & 1:
            continue
        target, room = (destination, dense) if k == 0 and fits_in_place else (spare, read.capacity)
        decoder = nth_record(part.decoders, DECODER, k)
        size = call(
            decoder.kernel, (data, size, target, room, decoder.parameters, read.codec_state)
        )
        if size < 0:
            return int(size)
        data, spare = target, data
    if size != part.chunk_bytes:
        return WRONG_SIZE
    meters[_CHUNKS] += 1
    meters[_BYTES] += size

    if part.scattered:
        return int(call(record(part.scattered, SCATTERED).copy, (load_at, read_at, data)))
    for nth_region in range(0 if data == destination else load.region_count):
        offset, target, _ = _overlap(load, nth_region, box)
        call(read.copy_box, (box, part.rank, target, data + offset, part.itemsize, 0, 0))
    return READY


@Kernel
def read_box(load_at: int, read_at: int) -> int:
    """Also loads a chunk that was never written, whatever the part's codecs."""
    load, box = record(load_at, LOAD), address_of(stack_words(BOX_WORDS))
    part = record(load.part, PART)
    if part.scattered:
        return int(call(record(part.scattered, SCATTERED).read, (load_at, read_at)))
    offset, target, dense = _overlap(load, 0, box)
    if dense and nth_record(part.chunks, CHUNK, load.chunk).offset != UNWRITTEN:
        if load.claim:
            return _read_then_copy(load, record(read_at, READ), offset, dense, target)
        return read_bytes(load, offset, 0, dense, target)
    return int(call(part.read_strided, (load_at, read_at, box, offset, target)))


@helper
def _read_then_copy(load: Any, read: Any, offset: int, size: int, target: int) -> int:
    """For a shared region, which gets no bytes before their file is known to be unchanged."""
    for done in range(0, size, 2 * read.capacity):
        piece = min(size - done, 2 * read.capacity)
        state = read_bytes(load, offset, done, piece, read.scratch)
        if state != READY:
            return state
        copy_bytes(target + done, read.scratch, piece)
    return READY


@helper
def _fill_box(part: Any, read: Any, box: int, target: int) -> None:
    for k in range(part.rank):
        nth_record(box, BOX_AXIS, k).source_stride = 0
    call(read.copy_box, (box, part.rank, target, part.fill, part.itemsize, 0, 0))


@helper
def fill_absent(load: Any, read: Any) -> int:
    """Load a chunk that proved absent when it was fetched."""
    part, box = record(load.part, PART), address_of(stack_words(BOX_WORDS))
    if part.scattered:
        copy = record(part.scattered, SCATTERED).copy
        return int(call(copy, (address_of(load), address_of(read), 0)))
    for nth_region in range(load.region_count):
        _fill_box(part, read, box, _overlap(load, nth_region, box)[1])
    return READY


@helper
def _sort_into_stored_order(box: int, rank: int) -> None:
    """Put the axes with the largest source strides first."""
    for end in range(rank - 1, 0, -1):
        for k in range(end):
            outer, inner = nth_record(box, BOX_AXIS, k), nth_record(box, BOX_AXIS, k + 1)
            if outer.source_stride < inner.source_stride:
                outer.length, inner.length = inner.length, outer.length
                outer.source_stride, inner.source_stride = inner.source_stride, outer.source_stride
                outer.target_stride, inner.target_stride = inner.target_stride, outer.target_stride


@Kernel
def read_strided(load_at: int, read_at: int, box: int, offset: int, target: int) -> int:
    """Read a box that is not one run of bytes, in pieces that fit the scratch."""
    load, read = record(load_at, LOAD), record(read_at, READ)
    part = record(load.part, PART)
    if nth_record(part.chunks, CHUNK, load.chunk).offset == UNWRITTEN:
        _fill_box(part, read, box, target)
        return READY
    _sort_into_stored_order(box, part.rank)

    # Axes after `cut` are read whole, `cut` itself `step` at a time, and those before it singly.
    cut, reach, useful, step = part.rank, part.itemsize, part.itemsize, 1
    while True:
        cut -= 1
        cut_axis = nth_record(box, BOX_AXIS, cut)
        length, stride = cut_axis.length, cut_axis.source_stride
        worthwhile = stride <= GAP_FACTOR * useful + PAGE
        step = min((read.capacity - reach) // stride + 1, length) if worthwhile else 1
        if step < length or cut == 0:
            break
        reach, useful = reach + (length - 1) * stride, useful * length

    piece, piece_rank, lines = address_of(stack_words(BOX_WORDS)), part.rank - cut, 1
    for k in range(cut):
        lines *= nth_record(box, BOX_AXIS, k).length
    for line in range(lines):
        source, to, rest = 0, target, line
        for k in range(cut - 1, -1, -1):
            axis = nth_record(box, BOX_AXIS, k)
            source += rest % axis.length * axis.source_stride
            to += rest % axis.length * axis.target_stride
            rest //= axis.length
        for first in range(0, length, step):
            count = min(step, length - first)
            size = reach + (count - 1) * stride
            state = read_bytes(load, offset, source + first * stride, size, read.scratch)
            if state != READY:
                return state
            copy_bytes(piece, address_of(cut_axis), piece_rank * _BOX_AXIS_BYTES)
            record(piece, BOX_AXIS).length = count
            into = to + first * cut_axis.target_stride
            call(read.copy_box, (piece, piece_rank, into, read.scratch, part.itemsize, 0, 0))
    return READY


@Kernel
def find_extents(count: int, loads: Int64s, extents: Address) -> None:
    """Write the EXTENT of stored bytes that each load needs. Its offset may be UNWRITTEN."""
    box = address_of(stack_words(BOX_WORDS))
    for i in range(count):
        load, extent = record(loads[i], LOAD), nth_record(extents, EXTENT, i)
        part = record(load.part, PART)
        chunk = nth_record(part.chunks, CHUNK, load.chunk)
        extent.object, extent.offset, extent.size = chunk.object, chunk.offset, chunk.size
        if chunk.offset == UNWRITTEN or part.decoder_count:
            continue
        if part.scattered:
            call(record(part.scattered, SCATTERED).narrow_extent, (loads[i], address_of(extent)))
        else:
            extent.offset += _overlap(load, 0, box)[0]
            extent.size = part.itemsize
            for k in range(part.rank):
                axis = nth_record(box, BOX_AXIS, k)
                extent.size += (axis.length - 1) * axis.source_stride


@Kernel
def announce_loads(loads: int, count: int) -> None:
    """Tell the system of all the boxes that `read_box` is about to read, so that they overlap."""
    box = address_of(stack_words(BOX_WORDS))
    for i in range(count):
        load = nth_record(loads, LOAD, i)
        part = record(load.part, PART)
        start = nth_record(part.chunks, CHUNK, load.chunk).offset
        offset, _, dense = _overlap(load, 0, box)
        if dense and start != UNWRITTEN and not part.scattered:
            announce_read(record(part.files, LOCAL_FILES), start + offset, dense)
