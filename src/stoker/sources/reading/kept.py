"""Gives kept columns their memory: that of the other ranks on this machine, or else their own."""

from collections.abc import Sequence

import numpy as np

from stoker.fields import Array
from stoker.io.sharing.keys import Keys
from stoker.io.sharing.ledger import Sharing
from stoker.sources.model.parts import Part
from stoker.sources.reading.chunk_buffer import ChunkBuffer, allocate
from stoker.sources.reading.claims import run_claimed

_CLAIM_BYTES = 8


def keep(planned: Sequence[ChunkBuffer], sharing: Sharing | None) -> list[ChunkBuffer]:
    """The buffers of `ChunkBuffer.for_rows`, with memory."""
    shared = _share(planned, sharing) if sharing else {}
    return [shared.get(x) or x.block(0, allocate(x.block_bytes(0))) for x in planned]


def _share(planned: Sequence[ChunkBuffer], sharing: Sharing) -> dict[ChunkBuffer, ChunkBuffer]:
    """Those that can be shared lie in one segment, since each segment takes descriptors."""
    keys = Keys()
    keyed = [
        (key, buffer)
        for buffer in planned
        if (key := sharing.key(repr(buffer.info.column.name), _contents(buffer), keys))
    ]
    keyed.sort(key=lambda pair: pair[0])  # The order of a loader's fields does not matter.
    sizes = [
        size
        for _, x in keyed
        for size in (x.block_bytes(0), _CLAIM_BYTES * len(x.loads), _CLAIM_BYTES * len(x.regions))
    ]
    pieces = sharing.memory([key for key, _ in keyed], sizes) if keyed else None
    if pieces is None:
        return {}
    return {x: _in_shared(x, *pieces[3 * k : 3 * k + 3]) for k, (_, x) in enumerate(keyed)}


def _in_shared(
    planned: ChunkBuffer, memory: Array, load_claims: Array, region_claims: Array
) -> ChunkBuffer:
    buffer = planned.block(0, memory)
    buffer.load_claims = load_claims.view(np.int64)
    buffer.region_claims = region_claims.view(np.int64)
    if len(buffer.loads):
        buffer.loads.point("claim", buffer.load_claims, np.arange(len(buffer.loads)))
        buffer.info.records["run_claimed"][:] = run_claimed.address
    return buffer


def _contents(buffer: ChunkBuffer) -> object:
    """All that decides what a buffer's memory will hold, and what each of its claims stands for."""
    info = buffer.info
    pairs = zip(info.column.parts, info.has_loads, strict=True)
    # Parts in memory are used where they lie.
    parts = [x.shape if x.in_memory else reading_of(x, by_kernels) for x, by_kernels in pairs]
    return parts, buffer.parts, buffer.axes, buffer.loads["chunk"]


def reading_of(part: Part, by_kernels: bool) -> object:
    """All that decides which values a part gives."""
    if part.in_memory:
        return part.shape, part.dtype, part.values()
    return part.shape, part.dtype, part.index if by_kernels else part.groups or part.fallback
