"""Describes one dataset as a part of a column, without reading its values."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from stoker.codecs.chunks import find_decoder
from stoker.errors import DataError
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.dtypes import Leaf
from stoker.sources.formats.conventions.sample_axis import checked_axis, sample_first
from stoker.sources.formats.hdf5 import chunks, heap
from stoker.sources.formats.hdf5.access import file_of
from stoker.sources.formats.hdf5.attributes import H5Attributes
from stoker.sources.formats.hdf5.dtypes import is_verbatim
from stoker.sources.formats.hdf5.fallback import H5pyFallback
from stoker.sources.formats.hdf5.filters import codecs_of, filters_of, require_filters
from stoker.sources.formats.hdf5.library import leaves_edge_chunks_unfiltered
from stoker.sources.formats.hdf5.matlab import refuse_matlab_object
from stoker.sources.formats.hdf5.remote.fallback import RemoteH5pyFallback
from stoker.sources.formats.hdf5.remote.stream import stream_of
from stoker.sources.formats.hdf5.rows import has_heap_references, heap_rows, padded_strings
from stoker.sources.formats.hdf5.virtual import Sources, refuse_other_files_at_url, sources_of
from stoker.sources.model.parts import (
    UNWRITTEN,
    ChunkIndex,
    Part,
    RowIndex,
    check_shape,
    dense_strides,
)

_LAYOUTS = {
    h5py.h5d.COMPACT: "compact",
    h5py.h5d.CONTIGUOUS: "contiguous",
    h5py.h5d.CHUNKED: "chunked",
    h5py.h5d.VIRTUAL: "virtual",
}


def describe_storage(dataset: Any) -> str:
    """The layout and the codecs, in words."""
    layout = _LAYOUTS[dataset.id.get_create_plist().get_layout()]
    layout = "external" if dataset.external else layout
    words = [f"chunks {dataset.chunks}" if dataset.chunks else layout]
    return ", ".join(words + [stored.name for stored in filters_of(dataset)])


class Dataset:
    """An open dataset, seen with its sample axis first. `what` names it in messages.

    `cache` is the source's storage, if that keeps indexes.
    """

    def __init__(
        self, dataset: Any, sample_axis: int | None, what: str, cache: Storage | None = None
    ) -> None:
        self.h5, self.what = dataset, what
        self._stream, self._cache = stream_of(dataset), cache
        refuse_other_files_at_url(dataset, what)
        self.attributes = H5Attributes(dataset)
        refuse_matlab_object(self.attributes, what)
        if dataset.shape is None or self.attributes.get("MATLAB_empty"):
            raise DataError(f"{what} is empty, so it has no rows to give")
        self._axis = checked_axis(dataset.shape, sample_axis, what)
        try:
            self.dtype: np.dtype[Any] = dataset.dtype
        except (TypeError, ValueError) as error:
            raise DataError(f"{what} has a type that NumPy lacks: {error}") from error
        self._properties = properties = dataset.id.get_create_plist()
        self._layout = _LAYOUTS[properties.get_layout()]
        self._file = file_of(dataset)
        self.shape = self._sample_first(dataset.shape, 1)
        check_shape(self.shape + self.dtype.shape, what)

    @functools.cached_property
    def sources(self) -> Sources:
        return sources_of(self.h5, self.what, cache=self._cache)

    @functools.cached_property
    def items(self) -> Part:
        """Whole items, with a chunk index if they lie in the file as NumPy lays them out."""
        dtype, shape = self.dtype.base, self.shape + self.dtype.shape
        if (index := self._index_of_items) is None:
            return Part(shape, dtype.newbyteorder("="), fallback=self._needed_fallback(()))
        if not all(map(find_decoder, index.codecs)):
            require_filters(self.sources.filters, self.what)
        spare = self._fallback((), is_spare=True) if index.codecs else None
        return Part(shape, dtype, index, fallback=spare)

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        """One member alone: text, ragged rows, or numbers in a record that also holds those."""
        shape = self.shape + leaf.inner_shape
        if not leaf.is_variable:
            return Part(shape, leaf.dtype.newbyteorder("="), fallback=self._needed_fallback(path))
        rows = None
        with contextlib.suppress(DataError):  # Reading through h5py finds the rows that it spoils.
            rows = None if leaf.inner_shape else self._row_index(path)
        fallback = self._fallback(path) if rows else self._needed_fallback(path)
        return Part(shape, np.dtype(object), row_index=rows, fallback=fallback)

    def _row_index(self, member: tuple[str, ...]) -> RowIndex | None:
        if items := self._indexed_items:
            return None if self.dtype.shape else padded_strings(self.h5, items, member)
        has_own_fill = self._properties.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        if not has_heap_references(self.h5) or (has_own_fill and self.sources.written < 1):
            return None
        index = self._index(heap.REFERENCE)
        return index and heap_rows(self.h5, self._file, Part(self.shape, heap.REFERENCE, index))

    @functools.cached_property
    def _indexed_items(self) -> Part | None:
        index = self._index_of_items
        return index and Part(self.shape, self.dtype, index)

    @functools.cached_property
    def _index_of_items(self) -> ChunkIndex | None:
        dataset, dtype = self.h5, self.dtype
        index = self._index(dtype) if is_verbatim(dataset.id.get_type(), dtype) else None
        if index and (unwritten := index.chunks["offset"] == UNWRITTEN).any():
            index = index._replace(fill=self._first_value_in_chunk(int(unwritten.argmax())))
        return index

    def _index(self, record: np.dtype[Any]) -> ChunkIndex | None:
        """Where the chunks lie, given how one record is stored. None if that cannot be known."""
        dataset, filters = self.h5, self.sources.filters
        if (
            self._layout not in ("contiguous", "chunked")
            or self._properties.get_external_count()
            or (filters and leaves_edge_chunks_unfiltered(self._properties))
            or (codecs := codecs_of(filters, is_heap=record is heap.REFERENCE)) is None
        ):
            return None
        grid = chunks.chunk_grid(
            dataset, self._file, None if filters else record.itemsize, self.what, self._cache
        )
        if grid is None:
            return None
        chunk = dataset.chunks or dataset.shape
        strides = dense_strides(chunk + record.shape, record.base.itemsize)
        return ChunkIndex(
            self._file,
            np.moveaxis(np.atleast_1d(grid), self._axis or 0, 0).flatten(),
            self._sample_first(chunk, 1) + record.shape,
            self._sample_first(strides, math.prod(chunk) * record.itemsize),
            codecs,
        )

    def _first_value_in_chunk(self, number: int) -> bytes:
        """As h5py reads it. `number` counts chunks with the sample axis first."""
        dataset, record = self.h5, self.dtype.base
        grid = self._sample_first(chunks.grid_of(dataset, self.what), 1)
        first, *place = np.unravel_index(number, grid)
        if self._axis is not None:
            place.insert(self._axis, first)
        sides = zip(place, dataset.chunks or dataset.shape, strict=True)
        corner = tuple(slice(k * side, k * side + 1) for k, side in sides)
        return np.asarray(dataset[corner], record).tobytes()[: record.itemsize]

    def _needed_fallback(self, member: tuple[str, ...]) -> H5pyFallback:
        require_filters(self.sources.filters, self.what)
        return self._fallback(member)

    def _fallback(self, member: tuple[str, ...], *, is_spare: bool = False) -> H5pyFallback:
        dataset, sources, own = self.h5, self.sources, self.h5.file
        # Behind a link to another file, the name may be the one in the linking file.
        path = dataset.name if own.get(dataset.name) == dataset else own[dataset.ref].name
        kind: Callable[..., H5pyFallback] = H5pyFallback
        if self._stream:  # What has been read of the file is kept only if it will be read again.
            metadata = {} if is_spare else self._stream.metadata
            kind = functools.partial(RemoteH5pyFallback, metadata=metadata)
        return kind(
            objects=tuple(dict.fromkeys([self._file, *sources.files])),
            chunk_rows=self._sample_first(sources.chunks, 1)[0] if sources.chunks else None,
            path=path,
            shape=dataset.shape,
            member=member,
            sample_axis=self._axis,
            filters=tuple(sources.filters),
            source_bounds=sources.bounds,
        )

    def _sample_first(self, values: tuple[int, ...], for_new_axis: int) -> tuple[int, ...]:
        return sample_first(values, self._axis, for_new_axis)
