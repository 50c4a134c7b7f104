"""What a reader works out about a column once: for the kernels, and for planning loads."""

from typing import NamedTuple

import numpy as np

from stoker.codecs.chunks import find_decoder
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.open_files import OpenFiles
from stoker.native.records import Record, address
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import UNWRITTEN, ChunkIndex, Part
from stoker.sources.reading.chunks import decode_chunk, read_box, read_strided
from stoker.sources.reading.scattered import scattered_kernels
from stoker.sources.reading.structs import DECODER, PART, PART_AXIS

_PLAIN_SCRATCH_BYTES = 64 * 1024


class ColumnInfo(NamedTuple):
    """What a reader knows of a column's parts. Each array has an entry for each part."""

    column: Column
    records: Record  # PART records, which are blank where the fallback reads.
    itemsizes: Array
    chunk_shapes: Array
    grids: Array  # The chunks along each axis.
    cell_bounds: Array  # Those of all scattered axes, back to back.
    first_bounds: Array  # Where each axis has its own among those, or -1.
    first_chunks: Array  # Numbering all the column's chunks, each part's first; then their count.
    is_encoded: Array  # For each of those chunks, whether `decode_chunk` loads it.
    has_loads: Array  # Whether kernels read it.
    uses_fallback: Array
    in_memory: Array
    decode_kernel: int  # The addresses of kernels, or 0 for one that no chunk needs.
    read_kernel: int
    needs_box_copies: bool
    has_fallbacks: bool
    has_fetches: bool


def usable_index(part: Part) -> ChunkIndex | None:
    """The part's chunk index, if kernels can decode its chunks in this process."""
    return part.index if part.index and all(map(find_decoder, part.index.codecs)) else None


def scratch_capacity(column: Column) -> int:
    """The size of each of the two buffers that one thread reads this column through."""
    capacity = 0
    for part in column.parts:
        if part.index and part.index.codecs:
            # A codec's output may be a little longer than the chunk that it encodes.
            grown = part.chunk_bytes + part.chunk_bytes // 64 + 4096
            capacity = max(capacity, grown, int(part.index.chunks["size"].max(initial=0)))
        elif part.index:
            wanted = min(part.chunk_bytes, _PLAIN_SCRATCH_BYTES)
            capacity = max(capacity, wanted, part.dtype.itemsize)
    return -(-capacity // 64) * 64


def describe_column(column: Column, open_files: OpenFiles, *, patched: bool) -> ColumnInfo:
    parts = column.parts
    records, indexes = Record(PART, len(parts)), [usable_index(part) for part in parts]
    records.keep(open_files)
    axes = np.zeros(column.shapes.shape, PART_AXIS)
    axes["chunk_length"] = axes["cells"] = 1
    axes["length"], chunk_shapes, strides = column.shapes, axes["chunk_length"], axes["stride"]
    records.point("axes", axes, np.arange(len(parts)))
    encoded = [np.zeros(0, bool)] * len(parts)
    for number, (part, index) in enumerate(zip(parts, indexes, strict=True)):
        if index:
            chunk_shapes[number], strides[number] = index.chunk_shape, index.strides
            axes["cells"][number] = part.grid
            written = index.chunks["offset"] != UNWRITTEN
            encoded[number] = written & bool(index.codecs)
            # Most files never need the strided kernel, and it is slow to compile.
            is_simple = written.all() and (index.codecs or (part.has_dense_rows and not patched))
            strided = not (is_simple or index.scattered)
            _describe(records, number, part, index, open_files, strided=strided)
        elif not (part.fallback or part.groups or part.in_memory):
            raise DataError(f"{column.name!r} needs a codec that is missing in this process")

    is_encoded = np.concatenate(encoded)
    in_memory = np.array([part.in_memory for part in parts])
    uses_fallback = np.array(
        [x is None and not y.groups for x, y in zip(indexes, parts, strict=True)]
    )
    uses_fallback &= ~in_memory
    decode_kernel = decode_chunk.address if is_encoded.any() else 0
    has_fetches = any(index and not index.objects.is_local for index in indexes)
    cell_bounds, first_bounds = _describe_scattered(
        records, axes, indexes, has_plain_chunks=not is_encoded.all(), has_fetches=has_fetches
    )
    needs_boxes = decode_kernel or has_fetches or len(cell_bounds) or records["read_strided"].any()
    return ColumnInfo(
        column=column,
        records=records,
        itemsizes=np.array([part.dtype.itemsize for part in parts]),
        chunk_shapes=chunk_shapes,
        grids=axes["cells"],
        cell_bounds=cell_bounds,
        first_bounds=first_bounds,
        first_chunks=np.cumsum([0, *map(len, encoded)]),
        is_encoded=is_encoded,
        has_loads=np.array([x is not None for x in indexes]),
        uses_fallback=uses_fallback,
        in_memory=in_memory,
        decode_kernel=decode_kernel,
        read_kernel=0 if is_encoded.all() else read_box.address,
        needs_box_copies=bool(needs_boxes),
        has_fallbacks=bool(uses_fallback.any()),
        has_fetches=has_fetches,
    )


def _describe_scattered(
    records: Record, axes: Array, indexes: list[ChunkIndex | None], **needs: bool
) -> tuple[Array, Array]:
    """Returns `cell_bounds` and `first_bounds`."""
    bounds, firsts, count = [np.zeros((0, 2), np.int64)], np.full(axes.shape, -1), 0
    known: dict[int, int] = {}  # Parts that are chunked alike share their axes.
    for number, index in enumerate(indexes):
        for k, axis in enumerate(index.scattered if index else ()):
            if axis is None:
                continue
            if id(axis) not in known:
                known[id(axis)], count = count, count + len(axis.cell_bounds)
                bounds.append(axis.cell_bounds)
                records.keep(axis)
            firsts[number, k] = known[id(axis)]
            for name in ("runs", "first_runs", "cell_bounds"):
                axes[name][number, k] = address(getattr(axis, name))
    if known:
        records.keep(kernels := scattered_kernels(**needs))
        records["scattered"][(firsts >= 0).any(axis=1)] = kernels.address
    return np.concatenate(bounds), firsts


def _describe(
    records: Record,
    number: int,
    part: Part,
    index: ChunkIndex,
    open_files: OpenFiles,
    *,
    strided: bool,
) -> None:
    decoders = Record(DECODER, len(index.codecs))
    for k, decoder in enumerate(map(find_decoder, index.codecs)):
        assert decoder
        decoders.set(k, kernel=decoder.kernel, parameters=decoder.parameters)
    records.set(
        number,
        rank=len(part.shape),
        itemsize=part.dtype.itemsize,
        chunks=index.chunks,
        chunk_bytes=part.chunk_bytes,
        start=index.start,
        decoders=decoders,
        decoder_count=len(decoders),
        fill=np.frombuffer(index.fill.ljust(part.dtype.itemsize, b"\0"), np.uint8),
        read_strided=read_strided if strided else 0,
        files=index.objects.local_files(open_files) if index.objects.is_local else 0,
    )
