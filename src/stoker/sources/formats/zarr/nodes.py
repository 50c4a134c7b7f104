"""A store's groups and arrays, as the conventions see them."""

import functools
import itertools
import os
import posixpath
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.remote.client import RefusedError
from stoker.sources.formats.conventions.fields import FieldsNeeded
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.packing import NOT_A_TIME
from stoker.sources.formats.conventions.units import units_of
from stoker.sources.formats.zarr import ome
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.attributes import (
    JsonAttributes,
    attributes_of,
    declared_axes,
    holds_booleans,
)
from stoker.sources.formats.zarr.lookups import Lookups
from stoker.sources.formats.zarr.metadata import Document
from stoker.sources.formats.zarr.places import UNSPELLABLE, inner_path, join
from stoker.sources.formats.zarr.rows import ZarrRows
from stoker.sources.formats.zarr.stores import Store, ZarrGroup
from stoker.sources.model.parts import Box
from stoker.sources.text import as_strings

_LISTED_NAMES = 30


def root_of(lookups: Lookups, alias: str = "") -> "StoreGroup":
    """A store that is one array is a group that holds it, by the store's name and by `alias`."""
    is_array = isinstance(lookups.store.node(""), ZarrArray)
    return _OneArray(lookups, alias) if is_array else StoreGroup(lookups, "")


def name_of(store: Store) -> str:
    """The last name in its path, without the usual endings."""
    path = os.path.abspath(store.label) if store.is_local else store.label  # noqa: PTH100
    return re.sub(r"(?i)(?<=.)(\.ome)?(\.zarr)?(\.zip)?$", "", posixpath.basename(path))


class StoreGroup(Group):
    """The group at `path`. A folder that holds arrays counts as one, with or without metadata."""

    noun = "array"

    def __init__(self, lookups: Lookups, path: str) -> None:
        self.lookups, self.path = lookups, path

    @property
    def label(self) -> str:
        return self.lookups.store.label + f":/{self.path}" * bool(self.path)

    @property
    def attributes(self) -> JsonAttributes:
        return JsonAttributes(self._attrs)

    @property
    def pyramid(self) -> ome.Pyramid | None:
        return ome.pyramid_of(self._attrs)

    @property
    def parent(self) -> "StoreGroup":
        return StoreGroup(self.lookups, posixpath.dirname(self.path))

    def names(self) -> list[str]:
        return self.lookups.children(self.path)

    def get(self, path: str) -> "StoreVariable | StoreGroup | None":
        (node,) = self.lookups.nodes([self._whole(path)])
        if isinstance(node, ZarrGroup):
            return StoreGroup(self.lookups, node.path)
        return None if node is None else StoreVariable(self.lookups, node)

    def ask_for(self, paths: Iterable[str]) -> None:
        """Have the metadata at these paths fetched together."""
        self.lookups.nodes([self._whole(path) for path in paths])

    def variable(self, label: str, path: str) -> "StoreVariable":
        if isinstance(found := self.get(path), StoreVariable):
            return found
        if found is None:
            raise DataError(f"{label} has no array {path!r}; {self.contents()}")
        kind = found.attributes.text("encoding-type")
        kind = f"a group (AnnData's {kind})" if kind else "a group"
        raise DataError(f"{label}: {path!r} is {kind}, not an array; {found.contents(f'{path}/')}")

    def default_fields(self, label: str) -> list[str]:
        if pyramid := self.pyramid:
            self.lookups.store.prefetch(join(self.path, level) for level in pyramid.levels)
            return pyramid.levels
        names = [name for name in self.names() if isinstance(self.get(name), Variable)]
        if not names:
            raise FieldsNeeded(
                f"{label} has no top-level array, so pass fields= or groups=; {self.contents()}"
            )
        return names

    def walk(self) -> "Iterator[tuple[str, StoreVariable]]":
        """Every array under it, by path."""
        try:
            names = self.names()
        except DataError:
            if not (pyramid := self.pyramid):
                raise
            names = pyramid.levels
        for name in names:
            if isinstance(child := self.get(name), StoreVariable):
                yield name, child
            elif child and len(child.path) > len(self.path):
                yield from ((f"{name}/{path}", variable) for path, variable in child.walk())

    def contents(self, prefix: str = "") -> str:
        try:
            first = list(itertools.islice(self.walk(), _LISTED_NAMES + 1))
        except DataError:
            return "its arrays cannot be listed"
        shapes = [f"{prefix}{path} {_shape_in_words(variable)}" for path, variable in first]
        shapes[_LISTED_NAMES:] = ["and more"] * (len(shapes) > _LISTED_NAMES)
        return f"it has {', '.join(shapes) or 'no arrays'}"

    def _whole(self, path: str) -> str:
        return inner_path(path if path.startswith("/") else join(self.path, path), self.label)

    @property
    def _attrs(self) -> Document:
        (node,) = self.lookups.nodes([self.path])
        return node.attrs if isinstance(node, ZarrGroup) else {}


class _OneArray(StoreGroup):
    """What a store that is one array would lie in."""

    def __init__(self, lookups: Lookups, alias: str) -> None:
        super().__init__(lookups, "")
        self._name, self._alias = name_of(lookups.store), alias

    @property
    def attributes(self) -> JsonAttributes:
        (array,) = self.lookups.nodes([""])
        return JsonAttributes(array.attrs if array else {})

    def names(self) -> list[str]:
        return [self._name]

    def get(self, path: str) -> "StoreVariable | StoreGroup | None":
        return super().get("") if path in (self._name, self._alias, "/") else None


class StoreVariable(Variable):
    """An array, with what xarray and OME-Zarr make of it."""

    library = "zarr-python"

    def __init__(self, lookups: Lookups, array: ZarrArray) -> None:
        self._lookups, self.array = lookups, array

    @property
    def name(self) -> str:
        return posixpath.basename(self.array.path)

    @property
    def identity(self) -> tuple[Hashable, Hashable]:
        return self._lookups, self.array.path

    @property
    def parent(self) -> StoreGroup:
        if not self.array.path:
            return root_of(self._lookups)
        return StoreGroup(self._lookups, posixpath.dirname(self.array.path))

    @functools.cached_property
    def attributes(self) -> JsonAttributes:
        has_axes = declared_axes(self.array) is not None or ome.may_be_level(self.name)
        return JsonAttributes(attributes_of(self.array, self._fill_marks_missing()), has_axes)

    @property
    def stored_attributes(self) -> JsonAttributes:
        return JsonAttributes(self.array.attrs)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object) if self.array.dtype.kind in "TU" else self.array.dtype

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.array.chunks

    @property
    def holds_booleans(self) -> bool:
        return holds_booleans(self.array)

    @property
    def repacking(self) -> bytes:
        return self.array.repacking

    def find_chunks(self) -> None:
        self._lookups.index(self.array)

    def read(self, box: Box = ()) -> Array:
        values = self._lookups.read(self.array, box)
        return as_strings(values) if values.dtype.kind in "TU" else values

    def load(self, what: str = "") -> Array:
        try:
            return self.read()
        except RefusedError:
            raise
        except DataError as error:
            raise DataError(f"{what or self.array.what} cannot be read: {error}") from error

    def try_read(self, box: Box = ()) -> Array | None:
        try:
            return self.read(box)
        except DataError:
            if not self._lookups.store.is_local:  # A failed request must not switch a check off.
                raise
            return None

    def rows(self, sample_axis: int | None, what: str) -> ZarrRows:
        return ZarrRows(self.array, sample_axis, what)

    def axis_names(self) -> list[str]:
        if (names := declared_axes(self.array)) is not None:
            return names
        pyramid = self._pyramid()
        return pyramid.axes if pyramid and len(pyramid.axes) == self.ndim else [""] * self.ndim

    def axis_coordinates(self) -> list[Variable | None]:
        # An image's axes have names, but never arrays of those names.
        names = [] if self._pyramid() else self.axis_names()
        self._lookups.nodes([path for name in names for path in self._places_of(name)])
        found: list[Variable | None] = [None] * self.ndim
        for axis, name in enumerate(names):
            other = self.nearby(name)
            if other and other.shape[:1] == (self.shape[axis],) and other.axis_names()[0] == name:
                found[axis] = other
        return found

    def nearby(self, name: str) -> Variable | None:
        arrays = (x for x in self._lookups.nodes(self._places_of(name)) if isinstance(x, ZarrArray))
        return next((StoreVariable(self._lookups, array) for array in arrays), None)

    def linked(self, attribute: str) -> Variable | Group | None:
        path = self.array.attrs.get(attribute)
        is_link = isinstance(path, str) and path.startswith("__categories/")  # AnnData 0.7.
        return self.parent.get(str(path)) if is_link else None

    def may_bound(self, path: str) -> Iterable[Variable]:
        return filter(None, self.axis_coordinates())

    def implied_fills(self, meant: np.dtype[Any]) -> list[float]:
        is_time = meant.str[1:] == "i8" and units_of(self).time_scale
        return [NOT_A_TIME] if is_time else []

    def _places_of(self, name: str) -> list[str]:
        """Where a variable of that name may lie: beside this one, and in each group above."""
        if not self.array.path or not name.strip("/.") or ".." in name or UNSPELLABLE.search(name):
            return []
        folders = self.array.path.split("/")[:-1]
        return [join(*folders[:depth], name) for depth in range(len(folders), -1, -1)]

    def _pyramid(self) -> ome.Pyramid | None:
        # The root's attributes are at hand, but those of another group may take a round trip.
        looks = ome.may_be_level(self.name) or "/" not in self.array.path
        pyramid = self.parent.pyramid if looks else None
        return pyramid if pyramid and self.name in pyramid.levels else None

    def _fill_marks_missing(self) -> bool:
        """In version 2, xarray has only `fill_value` for its mask. Other writers always set it."""
        array = self.array
        if array.zarr_format != 2 or array.fill_value is None or array.dtype.kind not in "iuf":
            return False
        if declared_axes(array) is not None:
            return self._pyramid() is None
        is_packed = "scale_factor" in array.attrs or "add_offset" in array.attrs
        return bool(is_packed and array.fill_value != 0 and "_FillValue" not in array.attrs)


def _shape_in_words(variable: Variable) -> str:
    try:
        return str(variable.shape)
    except DataError:
        return "(unreadable)"
