"""The records that Python lays out and the reading kernels follow. Every entry is an int64."""

from typing import Any

import numpy as np

from stoker.sources.model.storage import MAX_AXES


def _record(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names])


# A part that lies in a file. `geometry` points at its shape, chunk shape and chunk strides;
# `filters` at a (kernel, parameters) pair for each filter; `torn` at its mapping's failure flag.
PART = _record(
    "rank",
    "itemsize",
    "geometry",
    "chunks",
    "chunk_bytes",
    "filters",
    "filter_count",
    "fill",
    "read_strided",
    "descriptor",
    "path",
    "file_size",
    "torn",
)

# A box of one part, in memory at `address`. `box` points at its origin, extent and strides;
# `needs` at the addresses of the tasks that fill it. Regions follow each other in row order.
REGION = _record("first_row", "end_row", "state", "address", "box", "part", "needs", "need_count")

# The reading of one chunk. `uses` points at the addresses of the regions that it goes into.
TASK = _record("state", "kernel", "part", "chunk", "uses", "use_count")

# `lookup` gives a region at or before the one wanted: by `row >> shift`, or, if `shift` is
# BY_SLOT, by the sample's slot on the shelf.
SHELF = _record("regions", "lookup", "shift")
BY_SLOT = -1

# One run of reading. `rows`, `origins` and `faults` point at one entry for each sample.
JOB = _record(
    "count",
    "rows",
    "origins",
    "faults",
    "fault_count",
    "stopping",
    "meters",
    "scratch",
    "capacity",
    "codec_state",
    "copy_box",
)
FAULT_COUNT_WORD, STOPPING_WORD = 4, 5

# Why a sample could not be read.
FAULT = _record("code", "region")

PART_BYTES, REGION_BYTES = PART.itemsize, REGION.itemsize
TASK_BYTES, FAULT_BYTES = TASK.itemsize, FAULT.itemsize

# A box as (length, source stride, target stride) triples, with one more for an inner array.
AXIS_WORDS = 3 * (MAX_AXES + 1)

# States of tasks and regions. A negative state is a failure: one of these, or a codec's own.
PENDING, RUNNING, READY = 0, 1, 2
UNREADABLE, RESIZED, WRONG_SIZE, INEXACT, FOREIGN = range(-1001, -1006, -1)
