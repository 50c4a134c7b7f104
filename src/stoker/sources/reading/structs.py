"""The records that Python lays out and the reading kernels follow."""

from stoker.native.records import struct
from stoker.sources.model.parts import MAX_AXES

# A part that has a chunk index.
PART = struct(
    "rank",
    "itemsize",
    "axes",  # A PART_AXIS for each.
    "chunks",  # Its CHUNK records.
    "chunk_bytes",
    "start",  # The byte of a decoded chunk from which strides count.
    "scattered",  # A SCATTERED record, if any axis is.
    "decoders",  # A DECODER for each codec.
    "decoder_count",
    "fill",
    "read_strided",  # That kernel, if the part needs it.
    "files",  # A LOCAL_FILES record, or 0 if the chunks are fetched.
    "is_checked_later",  # Set if the file is checked for changes after a whole read, not each load.
    "run_claimed",  # That kernel, if ranks share its loads.
)
PART_AXIS = struct(
    "length",
    "chunk_length",
    "stride",  # Inside a chunk.
    "cells",  # Of the grid.
    "runs",  # The arrays of a `Scattered` axis, or 0.
    "first_runs",
    "cell_bounds",
)
# The kernels of `scattered.py`. Being called by address, they are compiled only if needed.
SCATTERED = struct("copy", "read", "narrow_extent", "share", "copy_at_hand")
DECODER = struct("kernel", "parameters")

# A box of one part, in memory. A buffer's regions follow each other in row order.
REGION = struct(
    "first_row",
    "end_row",
    "state",
    "address",
    "axes",  # A REGION_AXIS for each.
    "part",  # The part's number.
    "loads",  # The addresses of the LOAD records that fill it.
    "load_count",
)
REGION_AXIS = struct("origin", "length", "stride")  # The origin is counted in the part.

# The reading of one chunk into the regions that need it. Whichever thread comes first does it.
LOAD = struct(
    "state",
    "attempt",  # That of the read which last ran it.
    "kernel",
    "part",  # A PART record.
    "chunk",  # The chunk's number in that part.
    "regions",  # The addresses of the REGION records that it fills.
    "region_count",
    "fetched",  # While it runs on fetched bytes: their address, and how many there are.
    "fetched_size",
    "claim",  # Its word in shared memory, if other ranks fill the same regions. Or 0.
)

# `lookup` gives a region at or before the one that holds a row. It is indexed by `row >> shift`,
# or in a buffer that was planned for certain samples, by the sample's index among those.
BUFFER = struct("regions", "lookup", "shift")

# What the kernels of one read share.
READ = struct(
    "count",
    "rows",  # Each sample's row, from which its offsets count.
    "limits",  # For each sample, the first row that it may use and the end of them. Or 0.
    "origins",  # The corner of each sample's patch.
    "faults",  # A FAULT for each sample.
    "fault_count",
    "stopping",
    "attempt",
    "meters",
    "scratch",  # Two buffers of `capacity` bytes each.
    "capacity",
    "codec_state",
    "copy_box",  # That kernel, if anything needs it.
)

# Why a sample could not be read, and the REGION at which that showed.
FAULT = struct("code", "region")

# One axis of a box that is to be copied. A box has room for one more, that of an inner array.
BOX_AXIS = struct("length", "source_stride", "target_stride")
BOX_WORDS = (MAX_AXES + 1) * BOX_AXIS.itemsize // 8

# States of loads and regions. A negative state is a failure: a codec's, a read's or one of these.
PENDING, RUNNING, READY = 0, 1, 2
WRONG_SIZE, INEXACT, FALLBACK_FAILED, BAD_INDEX, BAD_CODE = -201, -202, -203, -204, -205
# What a claim holds while no rank is working on it.
FREE, DONE = 0, -1
