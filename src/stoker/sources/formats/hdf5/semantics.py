"""Gives datasets as their users know them, and checks that all files mean the same by them."""

import re
from typing import Any

import numpy as np

from stoker.errors import warn
from stoker.sources.formats.hdf5 import netcdf
from stoker.sources.formats.hdf5.arranged import ArrangedDataset, Arrangement, text_encoding
from stoker.sources.formats.hdf5.codes import CommonCodes, code_table
from stoker.sources.formats.hdf5.datasets import Dataset
from stoker.sources.formats.hdf5.descriptions import describe
from stoker.sources.formats.hdf5.dimensions import Dimensions
from stoker.sources.formats.hdf5.fields import Wanted, find_dataset
from stoker.sources.formats.hdf5.frames import has_masked_values
from stoker.sources.formats.hdf5.grids import Alignment, Grid, align, axis_order, complete, grid_of
from stoker.sources.formats.hdf5.missing import MissingSearch
from stoker.sources.formats.hdf5.packing import has_unclear_limits, meant_dtype
from stoker.sources.formats.hdf5.units import CommonUnits, units_of
from stoker.sources.model.table import StoredMember

# What opening may read, over all fields and files, to see whether any value is missing.
_SEARCH_BYTES = 32 << 20
_SCALES = ("scale_factor", "add_offset")
# Datasets that may take their meaning from others beside them: AnnData's, pandas' and CF's.
_TELLING_PATH = re.compile(
    r"(^|/)(X|raw\.X|codes|block\d+_values|layers/[^/]+|[^/]*(bnds|bounds))$"
)


def _is_plain(dataset: Dataset, path: str) -> bool:
    """Whether nothing in the file can give the dataset's numbers another meaning."""
    has_names = dataset.dtype.metadata or dataset.dtype.names  # An enum, or a table.
    return not (dataset.attributes.follow_conventions or has_names or _TELLING_PATH.search(path))


class _FieldState:
    """What the files so far have said about one field."""

    def __init__(self, decode: bool, search_bytes: int) -> None:
        self.parts = 0
        self.codes = CommonCodes()
        self.units = CommonUnits(decode)
        self.missing = MissingSearch(search_bytes)
        self.descriptions: dict[str, tuple[Any, str]] = {}


class FieldSemantics:
    """The keeper of what a source's numbers mean, while its files are opened one by one.

    For each file or group, `open` its datasets and then `add` its fields. `several` says whether
    there can be anything to compare. Each kind of doubt gives one warning for each field.
    """

    def __init__(self, wanted: list[Wanted], decode: bool, several: bool) -> None:
        self._decode, self._several = decode, several
        self._fields = {x: _FieldState(decode, _SEARCH_BYTES // len(wanted)) for x in wanted}
        self._grids: dict[tuple[str, int | None], tuple[Grid, str]] = {}
        self._opened: dict[tuple[str, int | None], tuple[Dataset, bool]] = {}
        self._dimensions, self._file = Dimensions(), None
        self._doubts: dict[tuple[str, str], str] = {}
        self._hint = ("", "")

    def open(self, group: Any, label: str, path: str, axis: int | None) -> Dataset:
        dataset = Dataset(find_dataset(group, label, path), axis, f"{label}: {path!r}")
        h5 = dataset.h5
        self._opened[path, axis] = dataset, False
        if _is_plain(dataset, path):
            return dataset
        if h5.id.fileno != self._file:
            self._dimensions, self._file = Dimensions(), h5.id.fileno
        alignment = self._align(dataset, label, path, axis) if self._several else None
        self._opened[path, axis] = self._arranged(dataset, label, path, axis, alignment)
        return self._opened[path, axis][0]

    def add(self, field: Wanted, label: str, as_stored: StoredMember) -> None:
        dataset, is_padded = self._opened[field.path, field.sample_axis]
        state = self._fields[field]
        number, state.parts = state.parts, state.parts + 1
        if as_stored.packing and not (self._decode and as_stored.packing.dtype.kind == "f"):
            state.missing.add(dataset, as_stored, is_padded)
        if _is_plain(dataset, field.path):
            return
        if self._several:
            table = code_table(dataset, field.path, field.member, as_stored)
            state.codes.add(number, label, table)
            if not field.member:
                self._compare_attributes(field, number, label, dataset, as_stored, bool(table))
        if not field.member:
            self._check_encoding(field.name, label, dataset, as_stored)

    def hint(self, label: str) -> str:
        """For an error about the shapes in this file: how `decode` would mend them, if it would."""
        return f"; {self._hint[1]}" if self._hint[0] == label else ""

    def reconcile(self, field: Wanted, by_part: list[StoredMember]) -> tuple[StoredMember, ...]:
        """The field in each part, with its times on one scale and its codes in one table."""
        state = self._fields[field]
        if problem := state.units.lacking(len(by_part)):
            self._doubt(field.name, "units", f"field {field.name!r} {problem}")
        by_part, renumbered = state.codes.apply(state.units.apply(by_part), self._decode)
        if renumbered:
            self._doubt(field.name, "codes", f"field {field.name!r} {renumbered}")
        return tuple(by_part)

    def check_missing(self, field: Wanted, dtype: np.dtype[Any]) -> None:
        finding = self._fields[field].missing.finding
        if not finding or (self._decode and dtype.kind == "f"):
            return
        remedy = (
            "moments() leaves them out, but integers have no NaN"
            if self._decode
            else "moments() leaves them out, and decode=True makes them NaN in floats"
        )
        if (field.name, "packed") not in self._doubts:
            self._doubt(field.name, "missing", f"{finding}, which arrive as numbers; {remedy}")

    def warn(self) -> None:
        for message in self._doubts.values():
            warn(message)

    def _doubt(self, name: str, kind: str, message: str) -> None:
        self._doubts.setdefault((name, kind), message)

    def _needs_decode(self, label: str, path: str, kind: str, message: str) -> None:
        self._doubt(path, kind, message)
        self._hint = (label, message)

    def _align(self, dataset: Dataset, label: str, path: str, axis: int | None) -> Alignment | None:
        """Compare the dataset's axes with the first file's. None if they need no change."""
        h5, attributes, known = dataset.h5, dataset.attributes, self._dimensions
        first, first_label = self._grids.get((path, axis), (None, ""))
        own_axis = first_axis = None if axis is None else axis % h5.ndim
        if first and first_axis is not None:
            own_axis = axis_order(first.names, known.names(h5, attributes))[first_axis]
        grid = grid_of(h5, attributes, path, own_axis, known)
        if grid is None or not dataset.shape[0]:
            return None
        if first is None:
            self._grids[path, axis] = grid, label
            return None
        alignment = align(first, grid, first_axis)
        if complete(first, grid, alignment.order):
            self._grids[path, axis] = first, label
        start = f"{dataset.what} differs from that in {first_label}: it has"
        if alignment.remaining:
            found = " and ".join(dict.fromkeys(alignment.remaining))
            self._doubt(path, "grid", f"{start} {found}; the files are joined as they are")
        if not alignment.mendable:
            return None
        found = f"{start} {' and '.join(alignment.mendable)}"
        if not self._decode:
            self._needs_decode(label, path, "order", f"{found}; decode=True puts it in that order")
            return None
        self._doubt(path, "order", f"{found}; it is put in that order, on h5py's slower route")
        return alignment

    def _arranged(
        self, dataset: Dataset, label: str, path: str, axis: int | None, alignment: Alignment | None
    ) -> tuple[Dataset, bool]:
        """The dataset as `decode` asks for it, and whether it is filled out."""
        h5, what = dataset.h5, dataset.what
        order, places = alignment[:2] if alignment else (list(range(h5.ndim)), {})
        axis = None if axis is None else order[axis]
        shape, encoding = self._full_shape(dataset), text_encoding(h5, dataset.attributes)
        if h5.dtype == "S1" and order[-1:] in ([], [axis]):  # Each sample is one character.
            encoding = ""
        is_short = shape != h5.shape
        if not (alignment or is_short or encoding):
            return dataset, False
        if self._decode and not h5.dtype.names:
            fill = netcdf.padding(h5, dataset.attributes) if is_short else None
            how = Arrangement(order, places, shape, fill, encoding)
            return ArrangedDataset(h5, axis, what, how), is_short
        if self._decode:
            self._doubts[path, "order"] = (
                f"{what} is compound, so it is read as stored, though it is shorter than its "
                "dimensions or not in the first file's order"
            )
        elif is_short:
            found = f"{what} is stored as {h5.shape}, but its dimensions are {shape}"
            self._needs_decode(label, path, "short", f"{found}; decode=True fills it out")
        elif encoding:
            found = f"{what} is {encoding} text, stored as bytes"
            self._needs_decode(label, path, "text", f"{found}; decode=True gives its strings")
        return dataset, False

    def _full_shape(self, dataset: Dataset) -> tuple[int, ...]:
        h5, attributes = dataset.h5, dataset.attributes
        shape: tuple[int, ...] = h5.shape
        if None not in h5.maxshape or not netcdf.is_variable(h5, attributes):
            return shape
        axes = zip(shape, h5.maxshape, self._dimensions.scales(h5, attributes), strict=True)
        return tuple(
            length if limit or scale is None else max(length, self._dimensions.length(scale))
            for length, limit, scale in axes
        )

    def _compare_attributes(
        self,
        field: Wanted,
        number: int,
        label: str,
        dataset: Dataset,
        as_stored: StoredMember,
        has_code_table: bool,
    ) -> None:
        state, attributes = self._fields[field], dataset.attributes
        units = units_of(dataset.h5, attributes, field.path)
        if problem := state.units.add(number, label, dataset.h5, units, as_stored):
            self._doubt(field.name, "units", f"field {field.name!r} {problem}")
        descriptions = describe(dataset.h5, attributes, self._dimensions, has_code_table)
        for key, value in descriptions.items():
            if not value:
                continue
            first, first_label = state.descriptions.setdefault(key, (value, label))
            if value != first:
                found = f"{key} {first!r} in {first_label} but {value!r} in {label}"
                self._doubt(field.name, key, f"field {field.name!r} has {found}")

    def _check_encoding(
        self, name: str, label: str, dataset: Dataset, as_stored: StoredMember
    ) -> None:
        """Note where the values that arrive are not those that the file's users see."""
        attributes, where = dataset.attributes, f"the values of {name!r} in {label}"
        meant = meant_dtype(attributes, dataset.dtype)
        if not self._decode and as_stored.packing and as_stored.packing.is_scaled:
            self._doubt(name, "packed", f"{where} are packed; decode=True gives the real ones")
        elif not self._decode and meant != dataset.dtype:
            found = f"are {meant.name} stored as {dataset.dtype.name}"
            self._doubt(name, "sign", f"{where} {found}; decode=True gives the real ones")
        elif has_unclear_limits(attributes, dataset.dtype):
            found = "are packed integers with a valid range in floats, which is not applied"
            self._doubt(name, "limits", f"{where} {found}: it may bound stored or real values")
        if dataset.dtype.kind == "O" and any(x in attributes for x in _SCALES):
            self._doubt(name, "packed", f"{where} are packed, and ragged rows arrive as stored")
        if attributes.text("MATLAB_class") == "char":
            self._doubt(name, "text", f"{where} are MATLAB's text, and arrive as UTF-16 codes")
        if "encoding-type" in attributes and has_masked_values(dataset.h5, dataset.h5.name):
            self._doubt(
                name, "mask", f"{where} have gaps; the dataset 'mask' beside them says where"
            )
