"""Describes one dataset as a part of a column, without reading its values."""

import functools
import math
import os
from typing import Any

import h5py
import numpy as np

from stoker.codecs.chunks import find_decoder
from stoker.errors import ConfigError, DataError
from stoker.sources.formats.hdf5 import chunks
from stoker.sources.formats.hdf5.attributes import Attributes
from stoker.sources.formats.hdf5.dtypes import Leaf, is_verbatim
from stoker.sources.formats.hdf5.filters import filters_of, require_filters
from stoker.sources.formats.hdf5.foreign import H5pyRead
from stoker.sources.formats.hdf5.library import leaves_edge_chunks_unfiltered
from stoker.sources.formats.hdf5.matlab import refuse_matlab_object
from stoker.sources.formats.hdf5.virtual import Sources, sources_of
from stoker.sources.model.storage import (
    UNWRITTEN,
    File,
    FilePart,
    ForeignPart,
    Part,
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
    """An open dataset, seen with its sample axis first. `what` names it in messages."""

    def __init__(self, dataset: Any, sample_axis: int | None, what: str) -> None:
        self.h5, self.what = dataset, what
        self.attributes = Attributes(dataset)
        refuse_matlab_object(self.attributes, what)
        if dataset.shape is None or self.attributes.get("MATLAB_empty"):
            raise DataError(f"{what} is empty, so it has no rows to give")
        if sample_axis is not None and not dataset.ndim:
            raise DataError(f"{what} is a single value, with no rows to give; see sample_axis=None")
        if sample_axis is not None and not -dataset.ndim <= sample_axis < dataset.ndim:
            raise ConfigError(f"{what} has shape {dataset.shape}, so no sample_axis {sample_axis}")
        try:
            self.dtype: np.dtype[Any] = dataset.dtype
        except (TypeError, ValueError) as error:
            raise DataError(f"{what} has a type that NumPy lacks: {error}") from error
        self._axis = None if sample_axis is None else sample_axis % dataset.ndim
        self._properties = properties = dataset.id.get_create_plist()
        self._layout = _LAYOUTS[properties.get_layout()]
        self._file = File.at(os.fsdecode(h5py.h5f.get_name(dataset.id)))
        self.shape = self._sample_first(dataset.shape, 1)
        check_shape(self.shape + self.dtype.shape, what)

    @functools.cached_property
    def sources(self) -> Sources:
        return sources_of(self.h5, self.what)

    @functools.cached_property
    def records(self) -> Part:
        """Whole records, in place where kernels can read them."""
        return self._in_place() or self._foreign((), self.dtype.base, self.dtype.shape)

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        """One member alone, through h5py."""
        dtype = np.dtype(object) if leaf.holds_objects else leaf.dtype
        return self._foreign(path, dtype, leaf.inner_shape)

    def _in_place(self) -> FilePart | None:
        dataset, dtype = self.h5, self.dtype
        filters = tuple((x.number, x.parameters) for x in self.sources.filters)
        if (
            self._layout not in ("contiguous", "chunked")
            or self._properties.get_external_count()
            or not is_verbatim(dataset.id.get_type(), dtype)
            or not all(find_decoder(*stored) for stored in filters)
            or (filters and leaves_edge_chunks_unfiltered(self._properties))
        ):
            return None
        table = chunks.chunk_table(dataset, self._file, bool(filters), self.what)
        if table is None:
            return None
        chunk, fill = dataset.chunks or dataset.shape, b""
        if (unwritten := table[..., 0] == UNWRITTEN).any():
            place = np.unravel_index(unwritten.argmax(), unwritten.shape)
            corner = tuple(slice(k * n, k * n + 1) for k, n in zip(place, chunk, strict=True))
            fill = np.asarray(dataset[corner], dtype.base).tobytes()[: dtype.base.itemsize]
        strides = dense_strides(chunk + dtype.shape, dtype.base.itemsize)
        return FilePart(
            self.shape + dtype.shape,
            dtype.base,
            self._file,
            self._sample_first(chunk, 1) + dtype.shape,
            self._sample_first(strides, math.prod(chunk) * dtype.itemsize),
            np.ascontiguousarray(np.moveaxis(table, self._axis or 0, 0)).reshape(-1, 3),
            filters,
            fill,
        )

    def _foreign(
        self, member: tuple[str, ...], dtype: np.dtype[Any], inner: tuple[int, ...]
    ) -> Part:
        dataset, sources = self.h5, self.sources
        require_filters(sources.filters, self.what)
        files = tuple(dict.fromkeys([self._file, *sources.files]))
        # Behind a link to another file, the name may be the one in the linking file.
        own = dataset.file
        path = dataset.name if own.get(dataset.name) == dataset else own[dataset.ref].name
        read = H5pyRead(
            files, path, dataset.shape, member, self._axis, tuple(sources.filters), sources.bounds
        )
        rows = self._sample_first(sources.chunks, 1)[0] if sources.chunks else None
        return ForeignPart(self.shape + inner, dtype.newbyteorder("="), read, rows, files)

    def _sample_first(self, values: tuple[int, ...], for_new_axis: int) -> tuple[int, ...]:
        if self._axis is None:
            return (for_new_axis, *values)
        return (values[self._axis], *values[: self._axis], *values[self._axis + 1 :])
