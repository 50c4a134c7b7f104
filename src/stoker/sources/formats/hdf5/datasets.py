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
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.dtypes import Leaf
from stoker.sources.formats.conventions.sample_axis import checked_axis, sample_first
from stoker.sources.formats.hdf5 import chunks, heap
from stoker.sources.formats.hdf5.access import H5PY_ERRORS
from stoker.sources.formats.hdf5.attributes import H5Attributes
from stoker.sources.formats.hdf5.dimensions import identity
from stoker.sources.formats.hdf5.fallback import H5pyFallback
from stoker.sources.formats.hdf5.filters import Filter, codecs_of, filters_of, require_filters
from stoker.sources.formats.hdf5.known import Known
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
_ELSEWHERE = ("virtual", "external")


def describe_storage(dataset: Any) -> str:
    """The layout and the codecs, in words."""
    properties = dataset.id.get_create_plist()
    return in_words(_layout_of(properties), dataset.chunks, filters_of(properties))


class Dataset:
    """An open dataset, seen with its sample axis first. `what` names it in messages.

    `cache` is the source's storage, if that keeps indexes. h5py's own properties are avoided here:
    each would cost a source of 100,000 files a second or more.
    """

    def __init__(
        self,
        dataset: Any,
        sample_axis: int | None,
        what: str,
        known: Known,
        cache: Storage | None = None,
    ) -> None:
        self.h5, self.what = dataset, what
        self._stream, self._cache = stream_of(dataset), cache
        refuse_other_files_at_url(dataset, what)
        self.attributes = H5Attributes(dataset)
        refuse_matlab_object(self.attributes, what)
        if (shape := dataset.shape) is None or self.attributes.get("MATLAB_empty"):
            raise DataError(f"{what} is empty, so it has no rows to give")
        self._axis = checked_axis(shape, sample_axis, what)
        try:
            self.dtype, self._is_verbatim = known.type_of(dataset.id)
        except (TypeError, ValueError) as error:
            raise DataError(f"{what} has a type that NumPy lacks: {error}") from error
        self._properties = properties = dataset.id.get_create_plist()
        self._layout, self._own_filters = _layout_of(properties), filters_of(properties)
        chunk = properties.get_chunk() if self._layout == "chunked" else None
        self._stored = chunks.OpenDataset(
            dataset, shape, chunk, *known.home_of(dataset), what, cache
        )
        self._file, self._is_complete = self._stored.file, False
        self.shape = self._sample_first(shape, 1)
        self.storage = in_words(self._layout, chunk, self._own_filters)
        check_shape(self.shape + self.dtype.shape, what)

    @property
    def written(self) -> float:
        """The share of it that holds stored data."""
        if self._layout in _ELSEWHERE:
            return self._sources.written
        return 1 if self._is_complete else chunks.written_share(self.h5, self.what, self._cache)

    @property
    def _filters(self) -> tuple[Filter, ...]:
        return tuple(self._sources.filters) if self._layout in _ELSEWHERE else self._own_filters

    @functools.cached_property
    def _sources(self) -> Sources:
        return sources_of(self.h5, self.what, cache=self._cache)

    @functools.cached_property
    def items(self) -> Part:
        """Whole items, with a chunk index if they lie in the file as NumPy lays them out."""
        dtype, shape = self.dtype.base, self.shape + self.dtype.shape
        if (index := self._index_of_items) is None:
            return Part(shape, dtype.newbyteorder("="), fallback=self._needed_fallback(()))
        if not all(map(find_decoder, index.codecs)):
            require_filters(self._filters, self.what)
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
        if not has_heap_references(self.h5) or (has_own_fill and self.written < 1):
            return None
        index = self._index(heap.REFERENCE)
        return index and heap_rows(self.h5, self._file, Part(self.shape, heap.REFERENCE, index))

    @functools.cached_property
    def _indexed_items(self) -> Part | None:
        index = self._index_of_items
        return index and Part(self.shape, self.dtype, index)

    @functools.cached_property
    def _index_of_items(self) -> ChunkIndex | None:
        index = self._index(self.dtype) if self._is_verbatim else None
        if index and not self._is_complete:
            unwritten = int((index.chunks["offset"] == UNWRITTEN).argmax())
            index = index._replace(fill=self._first_value_in_chunk(unwritten))
        return index

    def _index(self, record: np.dtype[Any]) -> ChunkIndex | None:
        """Where the chunks lie, given how one record is stored. None if that cannot be known."""
        filters = self._filters
        if (
            self._layout not in ("contiguous", "chunked")
            or (filters and leaves_edge_chunks_unfiltered(self._properties))
            or (codecs := codecs_of(filters, is_heap=record is heap.REFERENCE)) is None
            or (found := chunks.chunk_grid(self._stored, None if filters else record.itemsize))
            is None
        ):
            return None
        grid, self._is_complete = found
        table = np.moveaxis(grid, self._axis, 0).flatten() if self._axis else grid.reshape(-1)
        chunk = self._stored.chunk or self._stored.shape
        layout = chunk_layout(chunk, record.shape, record.base.itemsize, self._axis)
        return ChunkIndex(self._file, table, *layout, codecs)

    def _first_value_in_chunk(self, number: int) -> bytes:
        """As h5py reads it. `number` counts chunks with the sample axis first."""
        dataset, record = self.h5, self.dtype.base
        grid = self._sample_first(chunks.grid_of(dataset.shape, dataset.chunks, self.what), 1)
        first, *place = np.unravel_index(number, grid)
        if self._axis is not None:
            place.insert(self._axis, first)
        sides = zip(place, dataset.chunks or dataset.shape, strict=True)
        corner = tuple(slice(k * side, k * side + 1) for k, side in sides)
        return np.asarray(dataset[corner], record).tobytes()[: record.itemsize]

    def _needed_fallback(self, member: tuple[str, ...]) -> H5pyFallback:
        require_filters(self._filters, self.what)
        return self._fallback(member)

    def _fallback(self, member: tuple[str, ...], *, is_spare: bool = False) -> H5pyFallback:
        objects: tuple[File | RemoteFile, ...] = (self._file,)
        chunk, bounds = self._stored.chunk, None
        if self._layout in _ELSEWHERE:
            objects = tuple(dict.fromkeys([self._file, *self._sources.files]))
            chunk, bounds = self._sources.chunks, self._sources.bounds
        kind: Callable[..., H5pyFallback] = H5pyFallback
        if self._stream:  # What has been read of the file is kept only if it will be read again.
            metadata = {} if is_spare else self._stream.metadata
            kind = functools.partial(RemoteH5pyFallback, metadata=metadata)
        return kind(
            objects=objects,
            chunk_rows=self._sample_first(chunk, 1)[0] if chunk else None,
            path=_path_in_own_file(self.h5),
            shape=self._stored.shape,
            member=member,
            sample_axis=self._axis,
            filters=self._filters,
            source_bounds=bounds,
        )

    def _sample_first(self, values: tuple[int, ...], for_new_axis: int) -> tuple[int, ...]:
        return sample_first(values, self._axis, for_new_axis)


def _layout_of(properties: Any) -> str:
    return "external" if properties.get_external_count() else _LAYOUTS[properties.get_layout()]


@functools.lru_cache(maxsize=1024)
def in_words(layout: str, chunk: tuple[int, ...] | None, filters: tuple[Filter, ...]) -> str:
    return ", ".join([f"chunks {chunk}" if chunk else layout, *(x.name for x in filters)])


@functools.lru_cache(maxsize=1024)
def chunk_layout(
    chunk: tuple[int, ...], inner: tuple[int, ...], itemsize: int, axis: int | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Its shape and strides with the sample axis first. `inner` is the shape of one record."""
    strides = dense_strides(chunk + inner, itemsize)
    nbytes = math.prod(chunk + inner) * itemsize
    return sample_first(chunk, axis, 1) + inner, sample_first(strides, axis, nbytes)


def _path_in_own_file(dataset: Any) -> Any:
    """Behind a link to another file, its name may be the one in the linking file."""
    with contextlib.suppress(*H5PY_ERRORS):
        there = h5py.h5g.get_objinfo(dataset.id, h5py.h5i.get_name(dataset.id))
        if (there.fileno, there.objno) == identity(dataset):
            return dataset.name
    return dataset.file[dataset.ref].name
