"""A column's parts, laid out for the kernels."""

import ctypes
import os

import numpy as np

from stoker.codecs.chunks import find_decoder
from stoker.errors import DataError
from stoker.sources.model.storage import SLAB_BYTES, UNWRITTEN, Column, FilePart, ForeignPart
from stoker.sources.reading.fetch import decode_chunk, read_box, read_strided
from stoker.sources.reading.files import OpenFiles
from stoker.sources.reading.records import PART


def scratch_capacity(column: Column) -> int:
    """The size of each of the two buffers that one thread reads this column through."""
    capacity = 0
    for part in column.parts:
        if isinstance(part, FilePart) and part.filters:
            # A filter's output may be a little longer than the chunk that it encodes.
            grown = part.chunk_bytes + part.chunk_bytes // 64 + 4096
            capacity = max(capacity, grown, int(part.chunks[:, 1].max(initial=0)))
        elif isinstance(part, FilePart):
            wanted = min(part.chunk_bytes, SLAB_BYTES // 4)
            capacity = max(capacity, wanted, part.dtype.itemsize)
    return -(-capacity // 64) * 64


class PartTable:
    """Arrays with one entry for each part. The kernels get `records`, which point into the rest."""

    def __init__(self, column: Column, files: OpenFiles, *, patched: bool) -> None:
        self.column = column
        parts, rank = column.parts, column.shapes.shape[1]
        self.records = np.zeros(len(parts), PART)
        self.itemsizes = np.array([part.dtype.itemsize for part in parts])
        self.foreign = np.array([isinstance(part, ForeignPart) for part in parts])
        self.filtered = np.array([isinstance(p, FilePart) and bool(p.filters) for p in parts])
        self._geometry = np.ones((len(parts), 3, rank), np.int64)
        self._geometry[:, 0] = column.shapes
        self._referents: list[object] = [files]
        written = [np.zeros(0, bool)] * len(parts)
        for index, part in enumerate(parts):
            if isinstance(part, FilePart):
                self._describe(index, part, files, patched)
                written[index] = part.chunks[:, 0] != UNWRITTEN
        self.chunk_shapes = self._geometry[:, 1]
        self.grids = -(-column.shapes // self.chunk_shapes)
        self.first_chunks = np.cumsum([0, *map(len, written)])
        # For every chunk of every part: whether it goes through `decode_chunk`.
        self.encoded = np.concatenate(written) & self.filtered.repeat(np.diff(self.first_chunks))
        self.decode_kernel = decode_chunk.address if self.encoded.any() else 0
        self.read_kernel = 0 if self.encoded.all() else read_box.address
        self.needs_box_copies = bool(self.decode_kernel or self.records["read_strided"].any())

    def _describe(self, index: int, part: FilePart, files: OpenFiles, patched: bool) -> None:
        self._geometry[index, 1:] = part.chunk, part.strides
        decoders = [find_decoder(*stored) for stored in part.filters]
        filters = np.array(
            [(d.kernel.address, d.parameters.ctypes.data) for d in decoders if d], np.int64
        )
        if len(filters) != len(decoders):
            raise DataError(f"{part.file.path}: a codec that opened it is missing in this process")
        path = ctypes.create_string_buffer(os.fsencode(part.file.path))
        fill = ctypes.create_string_buffer(part.fill, part.dtype.itemsize)
        self._referents.append((decoders, filters, path, fill))
        # Most files never need the strided kernel, and it is slow to compile.
        whole_rows = not patched and part.has_dense_rows
        strided = (part.chunks[:, 0] == UNWRITTEN).any() or not (part.filters or whole_rows)
        self.records[index] = (
            len(part.shape),
            part.dtype.itemsize,
            self._geometry[index].ctypes.data,
            part.chunks.ctypes.data,
            part.chunk_bytes,
            filters.ctypes.data,
            len(filters),
            ctypes.addressof(fill),
            read_strided.address if strided else 0,
            files.descriptor(part.file),
            ctypes.addressof(path),
            part.file.size,
            files.torn_flag(part.file),
        )
