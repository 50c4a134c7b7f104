"""What a reader works out about a column once: for the kernels, and for planning loads."""

import itertools
from typing import NamedTuple

import numpy as np

from stoker.codecs.chunks import find_decoder
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.file import describe_local
from stoker.io.open_files import OpenFiles
from stoker.native.records import Record, address
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import ChunkIndex, Part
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
    capacity = column.largest_encoded_chunk
    for part in column.alike.examples:
        if part.index and part.index.codecs:
            # A codec's output may be a little longer than the chunk that it encodes.
            grown = part.chunk_bytes + part.chunk_bytes // 64 + 4096
            capacity = max(capacity, grown)
        elif part.index:
            wanted = min(part.chunk_bytes, _PLAIN_SCRATCH_BYTES)
            capacity = max(capacity, wanted, part.dtype.itemsize)
    return -(-capacity // 64) * 64


def describe_column(column: Column, open_files: OpenFiles, *, patched: bool) -> ColumnInfo:
    (examples, example_of), summary = column.alike, column.chunk_summary
    indexes = [usable_index(part) for part in examples]
    described, axes = (
        Record(PART, len(examples)),
        np.zeros((len(examples), len(examples[0].shape)), PART_AXIS),
    )
    axes["chunk_length"] = axes["cells"] = 1
    axes["length"] = [part.shape for part in examples]
    described.point("axes", axes, np.arange(len(examples)))
    lacks_chunks = np.bincount(example_of, ~summary.is_complete) > 0
    for number, (part, index) in enumerate(zip(examples, indexes, strict=True)):
        if index:
            axes["chunk_length"][number], axes["stride"][number] = index.chunk_shape, index.strides
            axes["cells"][number] = part.grid
            # Most files never need the strided kernel, and it is slow to compile.
            is_simple = index.codecs or (part.has_dense_rows and not patched)
            strided = (lacks_chunks[number] or not is_simple) and not index.scattered
            _describe(described, number, part, index, strided=strided)
        elif not (part.fallback or part.groups or part.in_memory):
            raise DataError(f"{column.name!r} needs a codec that is missing in this process")

    has_loads = np.array([x is not None for x in indexes])[example_of]
    has_codecs = np.array([bool(x and x.codecs) for x in indexes])[example_of]
    chunk_counts = np.diff(summary.firsts)
    is_encoded = (summary.is_written & has_codecs.repeat(chunk_counts))[
        has_loads.repeat(chunk_counts)
    ]
    in_memory = column.alike.each(lambda part: part.in_memory, bool)
    uses_fallback = ~(has_loads | in_memory | column.alike.each(lambda x: bool(x.groups), bool))
    decode_kernel = decode_chunk.address if is_encoded.any() else 0
    has_fetches = any(index and not index.objects.is_local for index in indexes)
    cell_bounds, first_bounds = _describe_scattered(
        described, axes, indexes, has_plain_chunks=not is_encoded.all(), has_fetches=has_fetches
    )
    records = _for_each_part(column, described, has_loads, open_files)
    needs_boxes = decode_kernel or has_fetches or len(cell_bounds) or records["read_strided"].any()
    return ColumnInfo(
        column=column,
        records=records,
        itemsizes=column.alike.each(lambda part: part.dtype.itemsize),
        chunk_shapes=axes["chunk_length"][example_of],
        grids=axes["cells"][example_of],
        cell_bounds=cell_bounds,
        first_bounds=first_bounds[example_of],
        first_chunks=np.append(0, (chunk_counts * has_loads).cumsum()),
        is_encoded=is_encoded,
        has_loads=has_loads,
        uses_fallback=uses_fallback,
        in_memory=in_memory,
        decode_kernel=decode_kernel,
        read_kernel=0 if is_encoded.all() else read_box.address,
        needs_box_copies=bool(needs_boxes),
        has_fallbacks=bool(uses_fallback.any()),
        has_fetches=has_fetches,
    )


def _for_each_part(
    column: Column, examples: Record, has_loads: Array, open_files: OpenFiles
) -> Record:
    """The PART records of all: that of each one's example, with its own chunks and file."""
    records = Record(PART, len(column.parts))
    records.array[:] = examples.array[column.alike.example_of]
    indexes = [x.index for x in itertools.compress(column.parts, has_loads.tolist()) if x.index]
    tables = [index.chunks for index in indexes]
    assert all(table.flags.c_contiguous for table in tables)
    records["chunks"][has_loads] = [*map(address, tables)]
    records["files"][has_loads] = describe_local([index.objects for index in indexes], open_files)
    records.keep((examples, tables, open_files))
    return records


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
    records: Record, number: int, part: Part, index: ChunkIndex, *, strided: bool
) -> None:
    decoders = Record(DECODER, len(index.codecs))
    for k, decoder in enumerate(map(find_decoder, index.codecs)):
        assert decoder
        decoders.set(k, kernel=decoder.kernel, parameters=decoder.parameters)
    records.set(
        number,
        rank=len(part.shape),
        itemsize=part.dtype.itemsize,
        chunk_bytes=part.chunk_bytes,
        start=index.start,
        decoders=decoders,
        decoder_count=len(decoders),
        fill=np.frombuffer(index.fill.ljust(part.dtype.itemsize, b"\0"), np.uint8),
        read_strided=read_strided if strided else 0,
    )
