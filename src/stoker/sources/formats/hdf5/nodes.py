"""h5py's groups and datasets, as the conventions see them."""

import contextlib
import functools
import math
import posixpath
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import h5py
import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.storage import Storage
from stoker.sources.formats.conventions.dtypes import Leaf, leaves
from stoker.sources.formats.conventions.fields import FieldsNeeded
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.packing import NOT_A_TIME
from stoker.sources.formats.hdf5 import netcdf
from stoker.sources.formats.hdf5.access import H5PY_ERRORS, contents, follow, names_in, with_headers
from stoker.sources.formats.hdf5.attributes import H5Attributes
from stoker.sources.formats.hdf5.datasets import Dataset
from stoker.sources.formats.hdf5.dimensions import identity, scales_of
from stoker.sources.formats.hdf5.dtypes import refuse_references
from stoker.sources.formats.hdf5.filters import require_filters
from stoker.sources.formats.hdf5.known import Known
from stoker.sources.formats.hdf5.matlab import refuse_matlab_group
from stoker.sources.formats.hdf5.remote.stream import stream_of
from stoker.sources.formats.hdf5.remote.values import Extents
from stoker.sources.formats.hdf5.virtual import sources_of
from stoker.sources.model.parts import Box, Fallback

# A dataset behind a link keeps its file open.
_MOST_HELD = 16


class H5Group(Group):
    """A group or file of h5py's. `known` may be shared by all the groups of one file."""

    noun = "dataset"

    def __init__(
        self, group: Any, known: Known | None = None, cache: Storage | None = None
    ) -> None:
        self._h5, self._known, self._cache = group, known or Known(), cache
        self._opened: dict[str, Any] = {}

    @functools.cached_property
    def attributes(self) -> H5Attributes:
        return H5Attributes(self._h5)

    @property
    def parent(self) -> Group:
        return H5Group(self._h5.parent, self._known)

    def names(self) -> list[str]:
        return names_in(self._h5)

    def get(self, path: str) -> Variable | Group | None:
        return _node(self._follow(path), self._known)

    def peek(self, path: str) -> Variable | Group | None:
        return _node(self._h5.get(path) if isinstance(self._h5, h5py.Group) else None, self._known)

    def variable(self, label: str, path: str) -> Variable:
        if not isinstance(found := self._follow(path), h5py.Dataset):
            if found is not None:
                refuse_matlab_group(found, f"{label}: {path!r}")
            if isinstance(found, h5py.Group):
                inside = contents(found, f"{path.rstrip('/')}/")
                raise DataError(f"{label}: {path!r} is a group, not a dataset; {inside}")
            raise DataError(f"{label} has no dataset {path!r}; {contents(self._h5)}")
        return H5Variable(netcdf.variable_named(self._h5, path, found), self._known, self._cache)

    def default_fields(self, label: str) -> list[str]:
        children = ((name, self.get(name)) for name in self.names())
        names = [name for name, x in children if isinstance(x, Variable) and not x.is_placeholder]
        if not names:
            raise FieldsNeeded(
                f"{label} has no top-level dataset, so pass fields= or groups=; "
                f"{contents(self._h5)}"
            )
        return names

    def _follow(self, path: str) -> Any:
        """Each field is asked for several times, and opening a dataset is most of its cost."""
        if path not in self._opened:
            found = follow(self._h5, path)
            if len(self._opened) >= _MOST_HELD:
                return found
            self._opened[path] = found
        return self._opened[path]


class H5Variable(Variable):
    """A dataset of h5py's, with what netCDF makes of it."""

    library = "h5py"

    def __init__(self, dataset: Any, known: Known, cache: Storage | None = None) -> None:
        self._h5, self._known, self._cache = dataset, known, cache
        self._rows: _DatasetAsRows | None = None

    @property
    def name(self) -> str:
        return str(posixpath.basename(self._h5.name))

    @property
    def identity(self) -> tuple[Hashable, Hashable]:
        return identity(self._h5)

    @property
    def parent(self) -> Group:
        return H5Group(self._h5.parent, self._known)

    @functools.cached_property
    def attributes(self) -> H5Attributes:
        return self._rows.attributes if self._rows else H5Attributes(self._h5)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self._h5.shape or ()

    @property
    def size(self) -> int:
        # HDF5's null space has no shape, and no value either.
        return 0 if self._h5.shape is None else math.prod(self.shape)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._rows.dtype if self._rows else self._h5.dtype
        return dtype

    @property
    def chunks(self) -> tuple[int, ...] | None:
        chunks: tuple[int, ...] | None = self._h5.chunks
        return chunks

    @property
    def is_placeholder(self) -> bool:
        return netcdf.is_bare_dimension(self._h5)

    @property
    def unwritten_share(self) -> float:
        """Known once its rows have been asked for."""
        assert self._rows
        return 1 - self._rows.written

    @property
    def is_local(self) -> bool:
        return stream_of(self._h5) is None

    def fetch_ahead(self, boxes: Sequence[Box]) -> None:
        if boxes and (stream := stream_of(self._h5)):
            stream.fetch(extent for box in boxes for extent in self._extents.of(box))

    def read(self, box: Box = ()) -> Array:
        stream = stream_of(self._h5)
        with stream.reading_values(self._extents.of(box)) if stream else contextlib.nullcontext():
            return np.asarray(self._h5[box])

    def load(self, what: str = "") -> Array:
        what = what or self._what
        require_filters(sources_of(self._h5, what, cache=self._cache).filters, what)
        try:
            if self.dtype.kind == "O" and not self.shape:  # h5py unwraps one ragged row.
                values = np.empty((), self.dtype)
                values[()] = self._h5[()]
                return values
            return self.read()
        except H5PY_ERRORS as error:
            raise DataError(f"{what} cannot be read: {error}") from error

    def try_read(self, box: Box = ()) -> Array | None:
        try:
            return self.read(box)
        except H5PY_ERRORS:
            return None

    def rows(self, sample_axis: int | None, what: str) -> "_DatasetAsRows":
        self._rows = _DatasetAsRows(self._h5, sample_axis, what, self._known, self._cache)
        return self._rows

    def axis_names(self) -> list[str]:
        if "DIMENSION_LIST" not in self.attributes and "CLASS" not in self.attributes:
            labels = self.attributes.texts("DIMENSION_LABELS")
            return labels if len(labels) == self.ndim else [""] * self.ndim
        return ["" if x is None else self._known.dimensions.name(x, self._h5) for x in self._scales]

    def axis_coordinates(self) -> list[Variable | None]:
        return [None if x is None else H5Variable(x, self._known) for x in self._scales]

    def nearby(self, name: str) -> Variable | None:
        group = self._h5.parent
        while name not in group and group.name != "/":
            group = group.parent
        other = group.get(netcdf.HIDDEN_PREFIX + name, group.get(name))
        has_values = isinstance(other, h5py.Dataset) and other.shape is not None
        return H5Variable(other, self._known) if has_values else None

    def linked(self, attribute: str) -> Variable | Group | None:
        link = self.attributes.get(attribute)
        return _node(self._h5.file[link], self._known) if isinstance(link, h5py.Reference) else None

    def may_bound(self, path: str) -> Iterable[Variable]:
        if "DIMENSION_LIST" not in self.attributes and not path.endswith(("bnds", "bounds")):
            return ()
        group = self._h5.parent
        beside = map(group.get, with_headers(group, list(group)))
        return (H5Variable(x, self._known) for x in beside if isinstance(x, h5py.Dataset))

    def implied_fills(self, meant: np.dtype[Any]) -> list[float]:
        if not netcdf.is_variable(self._h5, self.attributes):
            return []
        if meant.kind == "i" != self.dtype.kind:  # The default would read as -1, an ordinary value.
            return []
        default = netcdf.default_fill(self._h5)
        may_be_time = self.dtype.str[1:] == "i8" and "units" in self.attributes
        return ([] if default is None else [default]) + [NOT_A_TIME] * may_be_time

    def type_codes(self, member: tuple[str, ...]) -> dict[int, Hashable]:
        names = h5py.check_enum_dtype(leaves(self.dtype)[member].dtype) or {}
        return {code: name for name, code in names.items()}

    def full_shape(self) -> tuple[int, ...]:
        limits = self._h5.maxshape
        if None not in limits or not netcdf.is_variable(self._h5, self.attributes):
            return self.shape
        return tuple(
            length if limit or scale is None else max(length, self._known.dimensions.length(scale))
            for length, limit, scale in zip(self.shape, limits, self._scales, strict=True)
        )

    def padding(self) -> Any:
        return netcdf.padding(self._h5, self.attributes)

    @property
    def _what(self) -> str:
        return f"a dataset that the fields need in {self._h5.file.filename}"

    @functools.cached_property
    def _extents(self) -> Extents:
        sources_of(self._h5, self._what)  # It refuses values that lie in other files.
        return Extents(self._h5, self._what)

    @functools.cached_property
    def _scales(self) -> list[Any]:
        return scales_of(self._h5, self.attributes)


class _DatasetAsRows(Dataset):
    """A `Dataset`, with the rest of what the conventions ask of rows."""

    def library_reader(self, path: tuple[str, ...]) -> Fallback:
        return self._needed_fallback(path)

    def require_values(self, leaf: Leaf) -> None:
        refuse_references(leaf, self.what)


def _node(found: Any, known: Known) -> Variable | Group | None:
    if isinstance(found, h5py.Dataset):
        return H5Variable(found, known)
    return H5Group(found, known) if isinstance(found, h5py.Group) else None
