"""Loads of parts whose values are scattered in their chunks, as those of a slice may be."""

from typing import Any

import numpy as np

from stoker.io.objects import EXTENT
from stoker.native.compile import Kernel, helper
from stoker.native.memory import address_of, call, nth_record, pointer, record, stack_words
from stoker.native.records import Record, struct
from stoker.sources.model.parts import CHUNK, MAX_AXES, RUN, UNWRITTEN
from stoker.sources.reading.stored_bytes import GAP_FACTOR, PAGE, read_bytes
from stoker.sources.reading.structs import (
    BOX_AXIS,
    BOX_WORDS,
    LOAD,
    PART,
    PART_AXIS,
    READ,
    READY,
    REGION,
    REGION_AXIS,
    SCATTERED,
)

# One axis of what a load's chunk shares with one region. Places are counted in the chunk, and
# indices in the part.
_SIDE = struct(
    "runs",
    "run_count",
    "origin",  # The region's first index, and the end of them.
    "end",
    "stride",  # In the chunk, and in the region.
    "target_stride",
    "first_place",  # Of the values that the region needs, of which there are `count`.
    "last_place",
    "count",
    "low",  # The places that are at hand now, both included.
    "high",
    "width",  # How many places are read at once.
    "next_run",  # The rest is how far the copying has come.
    "length",
    "source",
    "source_step",
    "target",
    "target_step",
)
_SIDE_WORDS, _RUN_WORDS = (MAX_AXES * x.itemsize // 8 for x in (_SIDE, RUN))


@helper
def _clip(side: Any, run: Any) -> tuple[int, int]:
    """The first value of a run that is at hand and in the region, and the end of those."""
    low, end = side.origin - run.index, side.end - run.index
    if run.direction < 0:
        low, end = 1 - end, 1 - low
    if run.place < side.low:
        low = max(low, (side.low - run.place + run.step - 1) // run.step)
    if run.place + (run.count - 1) * run.step > side.high:
        end = min(end, (side.high - run.place) // run.step + 1 if side.high >= run.place else 0)
    return max(low, 0), min(end, run.count)


@helper
def _narrow(side: Any, low: int, high: int) -> int:
    """Put at hand the values that the region needs from these places. Returns how many."""
    side.low, side.high = low, high
    first, last, count = high, low, 0
    for number in range(side.run_count):
        run = nth_record(side.runs, RUN, number)
        if run.place > high:
            break
        start, end = _clip(side, run)
        if start < end:
            first = min(first, run.place + start * run.step)
            last, count = run.place + (end - 1) * run.step, count + end - start
    side.low, side.high = first, last
    return count


@Kernel
def _share(load_at: int, nth_region: int, sides: int, regular_runs: int) -> int:
    """Describe in `sides` all that a chunk shares with a region. Returns 0 if that is nothing."""
    load = record(load_at, LOAD)
    part, chunk = record(load.part, PART), load.chunk
    region = record(pointer(load.regions, np.int64)[nth_region], REGION)
    for k in range(part.rank - 1, -1, -1):
        stored, held = nth_record(part.axes, PART_AXIS, k), nth_record(region.axes, REGION_AXIS, k)
        side, cell = nth_record(sides, _SIDE, k), chunk % stored.cells
        chunk //= stored.cells
        if stored.runs:
            firsts = pointer(stored.first_runs, np.int64)
            side.runs = address_of(nth_record(stored.runs, RUN, firsts[cell]))
            side.run_count = firsts[cell + 1] - firsts[cell]
        else:
            run = nth_record(regular_runs, RUN, k)
            run.place, run.step, run.count = 0, 1, stored.chunk_length
            run.index, run.direction = cell * stored.chunk_length, 1
            side.runs, side.run_count = address_of(run), 1
        side.origin, side.end = held.origin, held.origin + held.length
        side.stride, side.target_stride = stored.stride, held.stride
        side.count = _narrow(side, 0, stored.chunk_length - 1)
        side.first_place, side.last_place = side.low, side.high
        if not side.count:
            return 0
    return 1


@helper
def _measure(part: Any, sides: int) -> tuple[int, int]:
    """Where the values at hand start in the chunk, and the bytes from there to their end."""
    offset, size = part.start, part.itemsize
    for k in range(part.rank):
        side = nth_record(sides, _SIDE, k)
        offset += side.low * side.stride
        size += (side.high - side.low) * side.stride
    return offset, size


@Kernel
def _copy_at_hand(part_at: int, read_at: int, sides: int, source: int, target: int) -> int:
    """Copy a box for each choice of one run on every axis. `source` is the first value."""
    part, read = record(part_at, PART), record(read_at, READ)
    box, k = address_of(stack_words(BOX_WORDS)), 0
    record(sides, _SIDE).next_run = 0
    while k >= 0:
        side = nth_record(sides, _SIDE, k)
        if side.next_run == side.run_count:
            k -= 1
            continue
        run = nth_record(side.runs, RUN, side.next_run)
        side.next_run += 1
        start, end = _clip(side, run)
        if start >= end:
            continue
        outer, index = nth_record(sides, _SIDE, max(k - 1, 0)), run.index + start * run.direction
        skipped = (run.place + start * run.step - side.low) * side.stride
        side.source = (outer.source if k else source) + skipped
        side.target = (outer.target if k else target) + (index - side.origin) * side.target_stride
        side.length, side.source_step = end - start, run.step * side.stride
        side.target_step = run.direction * side.target_stride
        if k < part.rank - 1:
            k += 1
            nth_record(sides, _SIDE, k).next_run = 0
            continue
        for j in range(part.rank):
            axis, chosen = nth_record(box, BOX_AXIS, j), nth_record(sides, _SIDE, j)
            axis.length = chosen.length
            axis.source_stride, axis.target_stride = chosen.source_step, chosen.target_step
        call(read.copy_box, (box, part.rank, side.target, side.source, part.itemsize, 0, 0))
    return READY


@Kernel
def copy_scattered(load_at: int, read_at: int, data: int) -> int:
    """Fill a load's regions from its decoded chunk, or with the fill value if `data` is 0."""
    load = record(load_at, LOAD)
    part = record(load.part, PART)
    kernels = record(part.scattered, SCATTERED)
    sides, runs = address_of(stack_words(_SIDE_WORDS)), address_of(stack_words(_RUN_WORDS))
    for nth_region in range(load.region_count):
        if call(kernels.share, (load_at, nth_region, sides, runs)):
            source = data + _measure(part, sides)[0] if data else part.fill
            for k in range(0 if data else part.rank):
                nth_record(sides, _SIDE, k).stride = 0
            target = record(pointer(load.regions, np.int64)[nth_region], REGION).address
            call(kernels.copy_at_hand, (load.part, read_at, sides, source, target))
    return READY


@helper
def _choose_widths(part: Any, sides: int, order: Any, capacity: int) -> None:
    """Put the axes in stored `order`, and have each read take as much as is worth while."""
    for k in range(part.rank):
        at, stride = k, nth_record(sides, _SIDE, k).stride
        while at and nth_record(sides, _SIDE, order[at - 1]).stride < stride:
            order[at] = order[at - 1]
            at -= 1
        order[at] = k
    reach, useful, is_whole = part.itemsize, part.itemsize, True
    for k in range(part.rank - 1, -1, -1):
        side = nth_record(sides, _SIDE, order[k])
        length, side.width = side.high - side.low + 1, 1
        if is_whole and (length - 1) * side.stride <= side.count * (GAP_FACTOR * useful + PAGE):
            side.width = min((capacity - reach) // side.stride + 1, length)
        is_whole = is_whole and side.width == length
        reach, useful = reach + (length - 1) * side.stride, useful * side.count


@Kernel
def read_scattered(load_at: int, read_at: int) -> int:
    """Load a plain chunk, in pieces that fit the scratch."""
    load, read = record(load_at, LOAD), record(read_at, READ)
    part = record(load.part, PART)
    kernels, order = record(part.scattered, SCATTERED), stack_words(MAX_AXES)
    if nth_record(part.chunks, CHUNK, load.chunk).offset == UNWRITTEN:
        return int(call(kernels.copy, (load_at, read_at, 0)))
    sides, runs = address_of(stack_words(_SIDE_WORDS)), address_of(stack_words(_RUN_WORDS))
    if not call(kernels.share, (load_at, 0, sides, runs)):
        return READY
    first = _measure(part, sides)[0]
    target = record(pointer(load.regions, np.int64)[0], REGION).address
    _choose_widths(part, sides, order, read.capacity)
    k, low = 0, nth_record(sides, _SIDE, order[0]).first_place
    while True:
        side = nth_record(sides, _SIDE, order[k])
        _narrow(side, low, side.last_place)  # This skips to the next value.
        _narrow(side, side.low, side.low + side.width - 1)
        if k < part.rank - 1:
            k += 1
            low = nth_record(sides, _SIDE, order[k]).first_place
            continue
        offset, size = _measure(part, sides)
        state = read_bytes(load, first, offset - first, size, read.scratch)
        if state != READY:
            return state
        call(kernels.copy_at_hand, (load.part, read_at, sides, read.scratch, target))
        while side.high == side.last_place:
            k -= 1
            if k < 0:
                return READY
            side = nth_record(sides, _SIDE, order[k])
        low = side.high + 1


@Kernel
def narrow_extent(load_at: int, extent_at: int) -> int:
    """Narrow the EXTENT of a plain chunk to the bytes that a load needs."""
    part, extent = record(record(load_at, LOAD).part, PART), record(extent_at, EXTENT)
    sides, runs = address_of(stack_words(_SIDE_WORDS)), address_of(stack_words(_RUN_WORDS))
    offset, size = 0, part.itemsize
    if call(record(part.scattered, SCATTERED).share, (load_at, 0, sides, runs)):
        offset, size = _measure(part, sides)
    extent.offset, extent.size = extent.offset + offset, size
    return READY


def scattered_kernels(*, has_plain_chunks: bool, has_fetches: bool) -> Record:
    """A SCATTERED record. Only the kernels that a part needs are compiled."""
    return Record(
        SCATTERED,
        copy=copy_scattered,
        read=read_scattered if has_plain_chunks else 0,
        narrow_extent=narrow_extent if has_plain_chunks and has_fetches else 0,
        share=_share,
        copy_at_hand=_copy_at_hand,
    )
