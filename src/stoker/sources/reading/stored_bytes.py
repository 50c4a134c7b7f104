"""Gets the stored bytes of a load's chunk, from its file or from what was fetched for it."""

from typing import Any

from stoker.io.failures import NOT_FETCHED
from stoker.io.local import LOCAL_FILES, read_then_check
from stoker.native.compile import helper
from stoker.native.memory import copy_bytes, nth_record, record
from stoker.sources.model.parts import CHUNK
from stoker.sources.reading.structs import PART, READY

# Reading over a gap beats another system call, up to a page plus this many times the useful bytes.
GAP_FACTOR, PAGE = 8, 4096


@helper
def read_bytes(load: Any, first: int, skipped: int, size: int, target: int) -> int:
    """Get stored bytes of a load's chunk. Returns READY or a failure.

    The load needs the chunk from its byte `first` on, and these start `skipped` bytes later.
    """
    part = record(load.part, PART)
    if part.files:
        chunk = nth_record(part.chunks, CHUNK, load.chunk)
        files, offset = record(part.files, LOCAL_FILES), chunk.offset + first + skipped
        failure = read_then_check(
            files, chunk.object, offset, size, target, not part.is_checked_later
        )
        return failure if failure else READY
    if not load.fetched:
        return NOT_FETCHED
    copy_bytes(target, load.fetched + skipped, size)
    return READY
