"""The two kinds of load: decode an encoded chunk, or read a box of a plain one."""

from typing import Any

import numpy as np

from stoker.io.failures import NOT_FETCHED
from stoker.io.local import LOCAL_FILES, announce_read, read_local
from stoker.io.objects import EXTENT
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
from stoker.sources.reading.structs import (
    AXIS_WORDS,
    DECODER,
    LOAD,
    PART,
    READ,
    READY,
    REGION,
    WRONG_SIZE,
)

_READ, _DECODE = int(Meter.READ), int(Meter.DECODE)
_CHUNKS, _BYTES = int(Meter.DECODED_CHUNKS), int(Meter.DECODED_BYTES)
# Reading over a gap beats another system call, up to a page plus this many times the useful bytes.
_GAP_FACTOR, _PAGE = 8, 4096


@helper
def _read_bytes(load: Any, first: int, skipped: int, size: int, target: int) -> int:
    """Get stored bytes of a load's chunk. Returns READY or a failure.

    The load needs the chunk from its byte `first` on, and these start `skipped` bytes later.
    """
    part = record(load.part, PART)
    if part.files:
        chunk = nth_record(part.chunks, CHUNK, load.chunk)
        files, offset = record(part.files, LOCAL_FILES), chunk.offset + first + skipped
        failure = read_local(files, chunk.object, offset, size, target)
        return failure if failure else READY
    if load.fetched <= 0:
        return NOT_FETCHED
    copy_bytes(target, load.fetched + skipped, size)
    return READY


@helper
def _overlap(load: Any, nth_region: int, axes: Any) -> tuple[int, int, int]:
    """Describe in `axes` the box that a load's chunk shares with one of its regions.

    Returns the box's offset in the chunk, its address in the region, and its bytes if it is one
    run of bytes in both, else 0.
    """
    part, chunk = record(load.part, PART), load.chunk
    region = record(pointer(load.regions, np.int64)[nth_region], REGION)
    rank, geometry, box = part.rank, pointer(part.geometry, np.int64), pointer(region.box, np.int64)
    offset, address, dense = 0, region.address, part.itemsize
    for k in range(rank - 1, -1, -1):
        side = geometry[rank + k]
        across = (geometry[k] + side - 1) // side
        start, chunk = chunk % across * side, chunk // across
        low = max(start, box[k])
        length = min(start + side, box[k] + box[rank + k]) - low
        source_step, target_step = geometry[2 * rank + k], box[2 * rank + k]
        axes[3 * k], axes[3 * k + 1], axes[3 * k + 2] = length, source_step, target_step
        offset += (low - start) * source_step
        address += (low - box[k]) * target_step
        dense *= length * (length == 1 or source_step == target_step == dense)
    return offset, address, dense


@Kernel
def decode_chunk(load_at: int, read_at: int) -> int:
    load, read = record(load_at, LOAD), record(read_at, READ)
    part, meters = record(load.part, PART), pointer(read.meters, np.int64)
    chunk, axes = nth_record(part.chunks, CHUNK, load.chunk), stack_words(AXIS_WORDS)

    data, spare, size = read.scratch, read.scratch + read.capacity, chunk.size
    before = nanoseconds()
    state = _read_bytes(load, 0, 0, size, data)
    elapsed = nanoseconds() - before
    meters[_READ] += elapsed
    meters[_DECODE] -= elapsed  # The program counts this whole kernel as decoding.
    if state != READY:
        return state

    # The last codec writes straight into the region, if the whole chunk goes there as it is.
    _, destination, dense = _overlap(load, 0, axes)
    fits_in_place = load.region_count == 1 and dense == part.chunk_bytes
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

    for nth_region in range(0 if data == destination else load.region_count):
        offset, target, _ = _overlap(load, nth_region, axes)
        box = (address_of(axes), part.rank, target, data + offset)
        call(read.copy_box, (*box, part.itemsize, 0, 0))
    return READY


@Kernel
def read_box(load_at: int, read_at: int) -> int:
    """Also loads a chunk that was never written, whatever the part's codecs."""
    load, axes = record(load_at, LOAD), stack_words(AXIS_WORDS)
    part = record(load.part, PART)
    offset, target, dense = _overlap(load, 0, axes)
    if dense and nth_record(part.chunks, CHUNK, load.chunk).offset != UNWRITTEN:
        return _read_bytes(load, offset, 0, dense, target)
    return int(call(part.read_strided, (load_at, read_at, address_of(axes), offset, target)))


@Kernel
def read_strided(load_at: int, read_at: int, axes: Int64s, offset: int, target: int) -> int:
    """Read a box that is not one run of bytes, in pieces that fit the scratch."""
    load, read = record(load_at, LOAD), record(read_at, READ)
    part = record(load.part, PART)
    words = 3 * part.rank
    if nth_record(part.chunks, CHUNK, load.chunk).offset == UNWRITTEN:
        for at in range(0, words, 3):
            axes[at + 1] = 0
        call(read.copy_box, (address_of(axes), part.rank, target, part.fill, part.itemsize, 0, 0))
        return READY

    for end in range(words - 3, 0, -3):  # Sort the axes into the file's order.
        for at in range(end):
            if at % 3 == 0 and axes[at + 1] < axes[at + 4]:
                for k in range(at, at + 3):
                    axes[k], axes[k + 3] = axes[k + 3], axes[k]

    # Axes after `cut` are read whole, `cut` itself `step` at a time, and those before it singly.
    cut, reach, useful, step = words, part.itemsize, part.itemsize, 1
    while True:
        cut -= 3
        length, stride = axes[cut], axes[cut + 1]
        worthwhile = stride <= _GAP_FACTOR * useful + _PAGE
        step = min((read.capacity - reach) // stride + 1, length) if worthwhile else 1
        if step < length or cut == 0:
            break
        reach, useful = reach + (length - 1) * stride, useful * length

    piece = stack_words(AXIS_WORDS)
    outer = 1
    for at in range(0, cut, 3):
        outer *= axes[at]
    for index in range(outer):
        source, to, rest = 0, target, index
        for at in range(cut - 3, -3, -3):
            source += rest % axes[at] * axes[at + 1]
            to += rest % axes[at] * axes[at + 2]
            rest //= axes[at]
        for first in range(0, length, step):
            for at in range(cut, words):
                piece[at - cut] = axes[at]
            piece[0] = min(step, length - first)
            size = reach + (piece[0] - 1) * stride
            state = _read_bytes(load, offset, source + first * stride, size, read.scratch)
            if state != READY:
                return state
            rank, into = (words - cut) // 3, to + first * axes[cut + 2]
            call(read.copy_box, (address_of(piece), rank, into, read.scratch, part.itemsize, 0, 0))
    return READY


@Kernel
def find_extents(count: int, loads: Int64s, extents: Address) -> None:
    """Write the EXTENT of stored bytes that each load needs. An unwritten chunk has no bytes."""
    axes = stack_words(AXIS_WORDS)
    for i in range(count):
        load, extent = record(loads[i], LOAD), nth_record(extents, EXTENT, i)
        part = record(load.part, PART)
        chunk = nth_record(part.chunks, CHUNK, load.chunk)
        extent.object, extent.offset, extent.size = chunk.object, chunk.offset, chunk.size
        if chunk.offset == UNWRITTEN:
            extent.size = 0
        elif not part.decoder_count:
            extent.offset += _overlap(load, 0, axes)[0]
            extent.size = part.itemsize
            for at in range(0, 3 * part.rank, 3):
                extent.size += (axes[at] - 1) * axes[at + 1]


@Kernel
def announce_loads(loads: int, count: int) -> None:
    """Tell the system of all the boxes that `read_box` is about to read, so that they overlap."""
    axes = stack_words(AXIS_WORDS)
    for i in range(count):
        load = nth_record(loads, LOAD, i)
        part = record(load.part, PART)
        start = nth_record(part.chunks, CHUNK, load.chunk).offset
        offset, _, dense = _overlap(load, 0, axes)
        if dense and start != UNWRITTEN:
            announce_read(record(part.files, LOCAL_FILES), start + offset, dense)
