"""Describes one dataset as a part of a column, without reading its values."""

import functools
import math
from typing import Any

import h5py
import numpy as np

from stoker.codecs.filters import find_decoder
from stoker.errors import ConfigError, DataError
from stoker.sources.hdf5 import chunks
from stoker.sources.hdf5.dtypes import Leaf, is_verbatim
from stoker.sources.hdf5.foreign import H5pyRead, require_filters, virtual_sources
from stoker.sources.hdf5.library import leaves_edge_chunks_unfiltered
from stoker.sources.storage import (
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


class Dataset:
    """An open dataset, seen with its sample axis first. `what` names it in messages."""

    def __init__(self, dataset: Any, sample_axis: int | None, what: str) -> None:
        self.h5, self.what = dataset, what
        if dataset.shape is None or dataset.attrs.get("MATLAB_empty"):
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
        self._filters = [properties.get_filter(k) for k in range(properties.get_nfilters())]
        self._file = File.at(dataset.file.filename)
        self.shape = self._sample_first(dataset.shape, 1)
        check_shape(self.shape + self.dtype.shape, what)

    @property
    def storage(self) -> str:
        """The layout and the codecs, in words."""
        layout = f"chunks {self.h5.chunks}" if self.h5.chunks else self._layout
        return ", ".join([layout, *(name or f"filter {n}" for n, name in self._filter_names())])

    @functools.cached_property
    def records(self) -> Part:
        """Whole records, in place where kernels can read them."""
        return self._in_place() or self._foreign((), self.dtype.base, self.dtype.shape)

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        """One member alone, through h5py."""
        dtype = np.dtype(object) if leaf.holds_objects else leaf.dtype
        return self._foreign(path, dtype, leaf.inner_shape)

    def unwritten_share(self) -> float:
        """How much of the dataset holds no stored data, and reads as its fill value."""
        if self._layout == "virtual":
            spaces = map(
                self._properties.get_virtual_vspace, range(self._properties.get_virtual_count())
            )
            return float(1 - min(sum(map(self._points_in, spaces)) / self.h5.size, 1))
        if self._layout == "chunked":
            total = math.prod(chunks.grid_of(self.h5, self.what))
            return float(1 - min(self.h5.id.get_num_chunks() / total, 1))
        return float(not self.h5.id.get_storage_size())

    def _points_in(self, space: Any) -> int:
        endless = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and (
            space.is_regular_hyperslab()
            and any(h5py.h5s.UNLIMITED in counts for counts in space.get_regular_hyperslab())
        )
        return int(self.h5.size if endless else space.get_select_npoints())

    def _in_place(self) -> FilePart | None:
        dataset, dtype = self.h5, self.dtype
        filters = tuple((number, tuple(values)) for number, _, values, _ in self._filters)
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
        require_filters(self._filter_names(), self.what)
        sources = virtual_sources(self.h5, self.what) if self._layout == "virtual" else []
        files = tuple(dict.fromkeys([self._file, *sources]))
        read = H5pyRead(files, self.h5.name, member, self._axis, self._filter_names())
        rows = self._sample_first(self.h5.chunks, 1)[0] if self.h5.chunks else None
        return ForeignPart(self.shape + inner, dtype.newbyteorder("="), read, rows, files)

    def _filter_names(self) -> tuple[tuple[int, str], ...]:
        names = (name.decode(errors="replace").partition(";")[0] for *_, name in self._filters)
        return tuple(zip((stored[0] for stored in self._filters), names, strict=True))

    def _sample_first(self, values: tuple[int, ...], for_new_axis: int) -> tuple[int, ...]:
        if self._axis is None:
            return (for_new_axis, *values)
        return (values[self._axis], *values[: self._axis], *values[self._axis + 1 :])
