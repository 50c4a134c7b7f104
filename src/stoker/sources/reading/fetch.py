"""The two kinds of task: decode a filtered chunk, or read a box of an unfiltered one."""

import os
import sys
from typing import Any

import numpy as np

from stoker.native.clock import nanoseconds
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, address_of, call, pointer, record, stack_words
from stoker.native.program import Meter
from stoker.sources.model.storage import UNWRITTEN
from stoker.sources.reading.records import (
    AXIS_WORDS,
    JOB,
    PART,
    READY,
    REGION,
    RESIZED,
    TASK,
    TASK_BYTES,
    UNREADABLE,
    WRONG_SIZE,
)

_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_SEEK_END = os.SEEK_END
_READ, _DECODE = int(Meter.READ), int(Meter.DECODE)
_CHUNKS, _BYTES = int(Meter.DECODED_CHUNKS), int(Meter.DECODED_BYTES)
_READ_ATTEMPTS = 3  # Network file systems let signals interrupt a read.
# Reading over a gap beats another system call, up to a page plus this many times the useful bytes.
_GAP_FACTOR, _PAGE = 8, 4096

CAN_ANNOUNCE = sys.platform == "linux"
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)


@helper
def read_exactly(part: Any, target: int, size: int, offset: int) -> int:
    """Read from a part's file, if that still has its size. Returns READY or a failure."""
    descriptor = part.descriptor
    if descriptor < 0:
        descriptor = np.int64(np.int32(call("open", (part.path, _OPEN_FLAGS))))
        if descriptor < 0:
            return UNREADABLE
    attempts = _READ_ATTEMPTS
    while size and attempts:
        got = call("pread", (descriptor, target, size, offset))
        attempts -= got <= 0
        got = max(got, 0)
        target, size, offset = target + got, size - got, offset + got
    resized = call("lseek", (descriptor, 0, _SEEK_END)) != part.file_size
    if part.descriptor < 0:
        call("close", (descriptor,))
    return RESIZED if resized else UNREADABLE if size else READY


@helper
def _overlap(part: Any, chunk: int, region: Any, axes: Any) -> tuple[int, int, int]:
    """Describe in `axes` what a chunk and a region share.

    Returns its offset in the chunk, its address in the region, and its bytes if it is dense in
    both, else 0.
    """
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
def decode_chunk(task_at: int, job_at: int) -> int:
    task, job = record(task_at, TASK), record(job_at, JOB)
    part, meters = record(task.part, PART), pointer(job.meters, np.int64)
    entry = pointer(part.chunks + 24 * task.chunk, np.int64)
    uses, filters = pointer(task.uses, np.int64), pointer(part.filters, np.int64)
    axes = stack_words(AXIS_WORDS)

    data, spare, size, skipped = job.scratch, job.scratch + job.capacity, entry[1], entry[2]
    before = nanoseconds()
    state = read_exactly(part, data, size, entry[0])
    elapsed = nanoseconds() - before
    meters[_READ] += elapsed
    meters[_DECODE] -= elapsed
    if state != READY:
        return state

    _, destination, dense = _overlap(part, task.chunk, record(uses[0], REGION), axes)
    fits_in_place = task.use_count == 1 and dense == part.chunk_bytes
    for k in range(part.filter_count - 1, -1, -1):
        if skipped >> k & 1:
            continue
        target, room = (destination, dense) if k == 0 and fits_in_place else (spare, job.capacity)
        size = call(filters[2 * k], (data, size, target, room, filters[2 * k + 1], job.codec_state))
        if size < 0:
            return int(size)
        data, spare = target, data
    if size != part.chunk_bytes:
        return WRONG_SIZE
    meters[_CHUNKS] += 1
    meters[_BYTES] += size

    for use in range(0 if data == destination else task.use_count):
        offset, target, _ = _overlap(part, task.chunk, record(uses[use], REGION), axes)
        call(
            job.copy_box, (address_of(axes), part.rank, target, data + offset, part.itemsize, 0, 0)
        )
    return READY


@Kernel
def read_box(task_at: int, job_at: int) -> int:
    """Also stands in for a chunk that was never written, of any part."""
    task = record(task_at, TASK)
    part = record(task.part, PART)
    axes = stack_words(AXIS_WORDS)
    region = record(pointer(task.uses, np.int64)[0], REGION)
    start = pointer(part.chunks, np.int64)[3 * task.chunk]
    offset, target, dense = _overlap(part, task.chunk, region, axes)
    if dense and start != UNWRITTEN:
        return read_exactly(part, target, dense, start + offset)
    arguments = (task.part, address_of(axes), target, start, offset, job_at)
    return int(call(part.read_strided, arguments))


@Kernel
def read_strided(
    part_at: int, axes_at: int, target: int, start: int, offset: int, job_at: int
) -> int:
    """Read a box that is not one run of bytes, in spans that fit the scratch."""
    part, job, axes = record(part_at, PART), record(job_at, JOB), pointer(axes_at, np.int64)
    words = 3 * part.rank
    if start == UNWRITTEN:
        for at in range(0, words, 3):
            axes[at + 1] = 0
        call(job.copy_box, (axes_at, part.rank, target, part.fill, part.itemsize, 0, 0))
        return READY

    for end in range(words - 3, 0, -3):  # Sort the axes into the file's order.
        for at in range(end):
            if at % 3 == 0 and axes[at + 1] < axes[at + 4]:
                for k in range(at, at + 3):
                    axes[k], axes[k + 3] = axes[k + 3], axes[k]

    # Axes after `cut` are read whole, `cut` itself `step` at a time, and those before it singly.
    cut, span, useful, step = words, part.itemsize, part.itemsize, 1
    while True:
        cut -= 3
        length, stride = axes[cut], axes[cut + 1]
        worthwhile = stride <= _GAP_FACTOR * useful + _PAGE
        step = min((job.capacity - span) // stride + 1, length) if worthwhile else 1
        if step < length or cut == 0:
            break
        span, useful = span + (length - 1) * stride, useful * length

    piece = stack_words(AXIS_WORDS)
    outer = 1
    for at in range(0, cut, 3):
        outer *= axes[at]
    for index in range(outer):
        source, to, rest = start + offset, target, index
        for at in range(cut - 3, -3, -3):
            source += rest % axes[at] * axes[at + 1]
            to += rest % axes[at] * axes[at + 2]
            rest //= axes[at]
        for first in range(0, length, step):
            for at in range(cut, words):
                piece[at - cut] = axes[at]
            piece[0] = min(step, length - first)
            size = span + (piece[0] - 1) * stride
            state = read_exactly(part, job.scratch, size, source + first * stride)
            if state != READY:
                return state
            rank, into = (words - cut) // 3, to + first * axes[cut + 2]
            call(job.copy_box, (address_of(piece), rank, into, job.scratch, part.itemsize, 0, 0))
    return READY


@Kernel
def announce_reads(tasks_at: Address, count: int) -> None:
    """Tell the system of all the boxes that `read_box` is about to read, so that they overlap."""
    axes = stack_words(AXIS_WORDS)
    for index in range(count):
        task = record(tasks_at + index * TASK_BYTES, TASK)
        part = record(task.part, PART)
        region = record(pointer(task.uses, np.int64)[0], REGION)
        start = pointer(part.chunks, np.int64)[3 * task.chunk]
        offset, _, dense = _overlap(part, task.chunk, region, axes)
        if dense and part.descriptor >= 0 and start != UNWRITTEN:
            call("posix_fadvise", (part.descriptor, start + offset, dense, _WILL_NEED))
