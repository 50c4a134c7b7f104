"""Describes the commonest kind of local dataset in the fewest calls of HDF5.

It gives just what `datasets.py` would, in a third of the time. At anything unusual, damage
included, it gives None, and leaves the dataset to that.
"""

import posixpath
from collections.abc import Hashable
from typing import Any

import h5py
import numpy as np

from stoker.codecs.chunks import Codec, find_decoder
from stoker.io.file import File
from stoker.sources.formats.conventions.columns import PlainRows
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.sample_axis import sample_first
from stoker.sources.formats.conventions.semantics import is_telling_path
from stoker.sources.formats.conventions.units import units_of
from stoker.sources.formats.hdf5.access import H5PY_ERRORS
from stoker.sources.formats.hdf5.attributes import CONVENTIONS
from stoker.sources.formats.hdf5.chunks import few_chunks
from stoker.sources.formats.hdf5.datasets import chunk_layout, in_words
from stoker.sources.formats.hdf5.fallback import H5pyFallback
from stoker.sources.formats.hdf5.filters import Filter, codecs_of, filters_of
from stoker.sources.formats.hdf5.known import Known
from stoker.sources.formats.hdf5.library import leaves_edge_chunks_unfiltered
from stoker.sources.formats.hdf5.nodes import H5Variable
from stoker.sources.model.parts import CHUNK, MAX_AXES, ChunkIndex, Part

# Files are compared by these, but they change no value unless they are the units of times.
_LABELS = frozenset(b"units unit Units UNITS standard_name positive".split())
_TELLING = CONVENTIONS - _LABELS | {b"NAME", b"MATLAB_empty", b"MATLAB_object_decode"}


class PlainDatasets:
    """Those of one source that are numbers, all written, and need no check of their meaning."""

    def __init__(self) -> None:
        self._known = Known()
        # The labels that each field has had, and whether they ask nothing more of a second file.
        self._labels: dict[Hashable, bool] = {}

    def enter(self, file: Any, path: str) -> None:
        """Go on to this open file."""
        self._number, self._file = file.id.fileno, File.at(path)
        self._has_user_block = bool(file.id.get_create_plist().get_userblock())

    def rows(self, group: Any, group_path: str, field: Wanted) -> PlainRows | None:
        if self._has_user_block or not isinstance(group, h5py.Group):
            return None
        try:
            name, path = field.path.encode(), posixpath.join(group_path or "/", field.path)
            path.encode()  # h5py cannot open it again by a name that is no UTF-8.
            # AnnData's X takes the names of its columns from `var`.
            if is_telling_path(field.path) and (name != b"X" or group.id.links.exists(b"var")):
                return None
            dataset, names = h5py.h5d.open(group.id, name), set[bytes]()
            if h5py.h5a.get_num_attrs(dataset):
                h5py.h5a.iterate(dataset, names.add)
            if dataset.fileno != self._number or not names.isdisjoint(_TELLING):
                return None
            rows = self._rows(dataset, path, field.sample_axis)
            labels = rows and sorted(names & _LABELS)
            return None if labels and not self._were_checked(field, dataset, labels) else rows
        except H5PY_ERRORS:
            return None

    def _were_checked(self, field: Wanted, dataset: Any, labels: list[bytes]) -> bool:
        """Whether an earlier dataset of the field had just these. The first takes the usual way."""
        holder = h5py.Dataset(dataset, readonly=True)
        attributes = holder.attrs
        values = [attributes[name] for name in labels]
        if not all(isinstance(x, str | bytes) for x in values):
            return False
        if (key := (field, *labels, *values)) in self._labels:
            return self._labels[key]
        units = units_of(H5Variable(holder, Known()))
        self._labels[key] = " since " not in units.text and not units.time_scale
        return False

    def _rows(self, dataset: Any, path: str, axis: int | None) -> PlainRows | None:
        dtype, is_verbatim = self._known.type_of(dataset)
        if not is_verbatim or dtype.kind not in "iufc" or dtype.metadata:
            return None
        space = dataset.get_space()
        shape = space.get_simple_extent_dims()
        if not shape or 0 in shape or len(shape) >= MAX_AXES:
            return None
        if axis is not None:
            if not -len(shape) <= axis < len(shape):
                return None
            axis %= len(shape)

        # A dataset that has an offset is contiguous, and lies in this file.
        chunk = None
        filters: tuple[Filter, ...] = ()
        codecs: tuple[Codec, ...] | None = ()
        if dataset.get_offset() is None:
            properties = dataset.get_create_plist()
            if properties.get_layout() != h5py.h5d.CHUNKED:
                return None
            chunk, filters = properties.get_chunk(), filters_of(properties)
            if (codecs := codecs_of(filters, is_heap=False)) is None:
                return None
            if filters and (
                leaves_edge_chunks_unfiltered(properties) or not all(map(find_decoder, codecs))
            ):
                return None
        itemsize = None if filters else dtype.itemsize
        if not (found := few_chunks(dataset, space, shape, chunk, itemsize, self._file.size)):
            return None

        table = np.array(found, CHUNK)
        if axis and chunk:
            cells = [-(-length // side) for length, side in zip(shape, chunk, strict=True)]
            table = np.moveaxis(table.reshape(cells), axis, 0).flatten()
        chunk_shape, strides = chunk_layout(chunk or shape, (), dtype.itemsize, axis)
        index, spare = ChunkIndex(self._file, table, chunk_shape, strides, codecs or ()), None
        if codecs:
            spare = H5pyFallback(
                (self._file,), chunk_shape[0], path, shape, (), axis, filters, None
            )
        part = Part(sample_first(shape, axis, 1), dtype, index, fallback=spare)
        return PlainRows(part, in_words("chunked" if chunk else "contiguous", chunk, filters))
