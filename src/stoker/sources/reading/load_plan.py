"""Works out which chunks fill which regions of a buffer."""

import numpy as np

from stoker.fields import Array
from stoker.native.records import Record, entry_addresses
from stoker.sources.model.ranges import ramps
from stoker.sources.reading.column_info import ColumnInfo
from stoker.sources.reading.structs import LOAD


def plan_loads(
    info: ColumnInfo, regions: Record, axes: Array, blocks: Array
) -> tuple[Record, Array, Array]:
    """The LOAD records that fill `regions`, the regions' lists of them, and each one's block.

    An encoded chunk gets one load in each block, whichever regions need it. A plain chunk gets one
    for each region, which reads only that region's box.
    """
    parts = regions["part"]
    sides, origins = info.chunk_shapes[parts], axes["origin"]
    lasts = origins + axes["length"] - 1
    low, high = origins // sides, lasts // sides
    if len(info.cell_bounds):
        at = info.first_bounds[parts]
        scattered = at >= 0
        low[scattered] = info.cell_bounds[(at + origins)[scattered], 0]
        high[scattered] = info.cell_bounds[(at + lasts)[scattered], 1]
    across = high - low + 1
    counts = across.prod(axis=1) * info.has_loads[parts]
    # From here on, arrays have an entry for each pair of a region and a chunk under it.
    region = np.arange(len(counts)).repeat(counts)
    if not len(region):
        return Record(LOAD, 0), region, region
    part, rest = parts[region], ramps(counts)
    chunk, stride = np.zeros_like(rest), 1
    for axis in reversed(range(low.shape[1])):
        if axis == 0 or info.grids[:, axis].max() > 1:
            rest, step = np.divmod(rest, across[region, axis])
            chunk += (low[region, axis] + step) * stride
            stride = stride * info.grids[part, axis]

    in_column = info.first_chunks[part] + chunk
    in_block = in_column + blocks[region] * info.first_chunks[-1]
    order = in_block.argsort(kind="stable")
    encoded = info.is_encoded[in_column[order]]
    starts_load = np.append(True, np.diff(in_block[order]) != 0) | ~encoded
    firsts = np.flatnonzero(starts_load)

    loads = Record(LOAD, len(firsts))
    loads["kernel"][:] = np.where(encoded[firsts], info.decode_kernel, info.read_kernel)
    loads.point("part", info.records, part[order[firsts]])
    loads["chunk"][:] = chunk[order[firsts]]
    loads.point("regions", entry_addresses(regions, region[order]), firsts)
    loads["region_count"][:] = np.append(firsts[1:], len(order)) - firsts
    lists = np.empty_like(order)
    lists[order] = entry_addresses(loads, starts_load.cumsum() - 1)
    regions.point("loads", lists, counts.cumsum() - counts)
    regions["load_count"][:] = counts
    return loads, lists, blocks[region[order[firsts]]]
