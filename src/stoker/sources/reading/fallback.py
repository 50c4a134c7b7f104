"""Fills regions in Python, through a format's own library."""

import functools

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.records import address
from stoker.sources.reading.chunk_buffer import ChunkBuffer
from stoker.sources.reading.claims import Claims
from stoker.sources.reading.structs import FALLBACK_FAILED, READY


def fill_by_fallback(buffer: ChunkBuffer, regions: Array) -> None:
    """Fill those of `regions` that kernels cannot, unless they are ready."""
    regions = regions[buffer.info.uses_fallback[buffer.parts[regions]]]
    with buffer.lock:
        regions = regions[buffer.regions["state"][regions] != READY]
        if buffer.region_claims is None:
            _fill(buffer, regions)
            return
        items = buffer.axes["length"][regions].prod(axis=1)
        sizes = items * buffer.info.itemsizes[buffer.parts[regions]]
        fill = functools.partial(_fill, buffer)
        by_others = Claims(buffer.region_claims).share_out(regions, sizes, fill)
        buffer.regions["state"][by_others] = READY


def _fill(buffer: ChunkBuffer, regions: Array) -> Array:
    """Says of each region whether it is ready now."""
    for number in np.unique(buffer.parts[regions]).tolist():
        _fill_from_part(buffer, number, regions[buffer.parts[regions] == number])
    are_ready: Array = buffer.regions["state"][regions] == READY
    return are_ready


def _fill_from_part(buffer: ChunkBuffer, part_number: int, regions: Array) -> None:
    part, states = buffer.info.column.parts[part_number], buffer.regions["state"]
    assert part.fallback
    origins, lengths = buffer.axes["origin"][regions], buffer.axes["length"][regions]
    corners = zip(origins.tolist(), (origins + lengths).tolist(), strict=True)
    boxes = [tuple(map(slice, low, high)) for low, high in corners]
    for region, values in zip(regions.tolist(), part.fallback.read(boxes), strict=True):
        if isinstance(values, DataError):
            buffer.errors[region], states[region] = values, FALLBACK_FAILED
        else:
            offset = buffer.regions["address"][region] - address(buffer.memory)
            np.ndarray(values.shape, part.dtype, buffer.memory, offset)[...] = values
            states[region] = READY
